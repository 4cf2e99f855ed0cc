// The ilk program: parses the command line, runs one subcommand, and chooses the exit status.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cerrno>
#include <csignal>
#include <new>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "ilk/info.hpp"

namespace ilk::cli {
namespace {

constexpr int failure = 1;
constexpr int bad_usage = 2;

void add_argument(CLI::App& parser, const Argument& argument) {
  const auto take = [&argument](const std::string& text) {
    try {
      argument.take(text);
    } catch (const InputError& error) {
      throw CLI::ValidationError(argument.names.substr(argument.names.find(',') + 1), error.what());
    }
  };
  CLI::Option* option = nullptr;
  if (argument.value.empty()) {
    option = parser.add_flag_callback(
                       argument.names, [take] { take(""); }, argument.help)
                 ->disable_flag_override();
  } else if (argument.many) {
    const auto take_all = [take](const CLI::results_t& texts) {
      std::ranges::for_each(texts, take);
      return true;
    };
    option = parser.add_option(argument.names, take_all, argument.help);
    option->expected(1, -1)->allow_extra_args()->multi_option_policy(
        CLI::MultiOptionPolicy::TakeAll);
  } else {
    option = parser.add_option_function<std::string>(argument.names, take, argument.help);
  }
  option->type_name(argument.value)->required(argument.required);
  if (argument.hidden) option->group("");
}

std::string examples(const std::string& line) { return line.empty() ? "" : "Example:\n  " + line; }

/// In the reverse order, as CLI11 takes them, and with the two words of a command as one.
std::vector<std::string> words_for(const std::vector<Command>& commands, int count, char** words) {
  std::vector<std::string> line(words + std::min(count, 1), words + count);
  if (line.size() >= 2) {
    const std::string both = fmt::format("{} {}", line[0], line[1]);
    if (std::ranges::count(commands, both, &Command::name) > 0) *line.erase(line.begin()) = both;
  }
  return {line.rbegin(), line.rend()};
}

int refuse_usage(const CLI::App& program, std::string_view problem) {
  const auto chosen = program.get_subcommands();
  say(fmt::format("ilk: {}\nSee 'ilk {}--help'.\n", problem,
                  chosen.empty() ? "" : chosen[0]->get_name() + " "));
  return bad_usage;
}

int run(int count, char** words) {
  std::vector commands = index_commands();
  commands.insert(commands.begin(), search_command());
  commands.push_back(info_command());
  CLI::App program("ilk finds the nearest vectors, exactly, on CPUs and NVIDIA GPUs.", "ilk");
  program.set_version_flag("--version", fmt::format("ilk {}", version()));
  program.require_subcommand(0, 1);
  program.footer(examples(commands[0].example));
  const Command* chosen = nullptr;
  for (const Command& command : commands) {
    CLI::App& parser = *program.add_subcommand("unnamed", command.help);
    parser.name(command.name);  // which, unlike add_subcommand, takes a name with a space
    parser.footer(command.note + (command.note.empty() ? "" : "\n\n") + examples(command.example));
    parser.callback([&] { chosen = &command; });
    for (const Argument& argument : command.arguments) add_argument(parser, argument);
  }
  try {
    program.parse(words_for(commands, count, words));
    if (chosen == nullptr) {
      say(program.help());
      return bad_usage;
    }
    chosen->check();
  } catch (const CLI::CallForHelp&) {
    print(program.help());
    return 0;
  } catch (const CLI::CallForVersion&) {
    print(program.version() + "\n");
    return 0;
  } catch (const CLI::ParseError& error) {
    return refuse_usage(program, error.what());
  } catch (const InputError& error) {
    return refuse_usage(program, error.what());
  }
  chosen->run();
  return 0;
}

int fail(const char* problem) {
  end_if_signalled();
  say(fmt::format("ilk: {}\n", problem));
  return failure;
}

}  // namespace
}  // namespace ilk::cli

int main(int count, char** words) {
  using namespace ilk::cli;
  catch_signals();
  try {
    const int status = run(count, words);
    end_if_signalled();
    return status;
  } catch (const ilk::FileError& error) {
    if (error.code() == EPIPE) end_by(SIGPIPE);  // the reader, such as `head`, has seen enough
    return fail(error.what());
  } catch (const std::bad_alloc&) {
    return fail("out of memory");
  } catch (const std::exception& error) {
    return fail(error.what());
  }
}

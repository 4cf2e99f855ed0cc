// The ilk program: parses the command line, runs one subcommand, and chooses the exit status.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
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
  if (argument.value.empty()) {
    parser.add_flag_callback(
              argument.names, [take] { take(""); }, argument.help)
        ->disable_flag_override();
  } else {
    parser.add_option_function<std::string>(argument.names, take, argument.help)
        ->type_name(argument.value)
        ->required(argument.required);
  }
}

std::string examples(const std::string& line) { return line.empty() ? "" : "Example:\n  " + line; }

int refuse_usage(const CLI::App& program, std::string_view problem) {
  const auto chosen = program.get_subcommands();
  say(fmt::format("ilk: {}\nSee 'ilk {}--help'.\n", problem,
                  chosen.empty() ? "" : chosen[0]->get_name() + " "));
  return bad_usage;
}

int run(int count, char** words) {
  const std::vector commands{search_command(), info_command()};
  CLI::App program("ilk finds the nearest vectors, exactly, on CPUs and NVIDIA GPUs.", "ilk");
  program.set_version_flag("--version", fmt::format("ilk {}", version()));
  program.require_subcommand(0, 1);
  program.footer(examples(commands[0].example));
  const Command* chosen = nullptr;
  for (const Command& command : commands) {
    CLI::App& parser = *program.add_subcommand(command.name, command.help);
    parser.footer(examples(command.example));
    parser.callback([&] { chosen = &command; });
    for (const Argument& argument : command.arguments) add_argument(parser, argument);
  }
  try {
    program.parse(count, words);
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

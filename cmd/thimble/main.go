// Command thimble serves, runs, fetches and measures language models.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

type command struct {
	name, summary string
	run           func(ctx context.Context, args []string) error
}

var commands = []command{
	// one line for each subcommand
}

const (
	exitFailure     = 1
	exitInterrupted = 130 // what a shell reports for SIGINT
)

func main() {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once

	switch err := dispatch(ctx, os.Args[1:]); {
	case err == nil, errors.Is(err, flag.ErrHelp):
	case ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))):
		fmt.Fprintln(os.Stderr, "thimble: interrupted")
		os.Exit(exitInterrupted)
	default:
		fmt.Fprintln(os.Stderr, "thimble:", strings.ReplaceAll(err.Error(), "\n", "; "))
		os.Exit(exitFailure)
	}
}

func dispatch(ctx context.Context, args []string) error {
	switch {
	case len(args) == 0, len(args) == 1 && slices.Contains([]string{"help", "-h", "-help", "--help", "--usage"}, args[0]):
		printCommands(os.Stdout)
		return nil
	case args[0] == "help":
		args = []string{args[1], "--help"}
	case strings.HasPrefix(args[0], "-"):
		args = append([]string{"serve"}, args...)
	}
	for _, c := range commands {
		if c.name == args[0] {
			return c.run(ctx, args[1:])
		}
	}
	return fmt.Errorf("unknown command %q; `thimble help` lists the commands", args[0])
}

func printCommands(w io.Writer) {
	fmt.Fprint(w, "Usage: thimble COMMAND [flags]\n\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-9s%s\n", c.name, c.summary)
	}
	fmt.Fprint(w, "\nFlags with no command mean serve. `thimble help COMMAND` lists a command's flags.\n")
}

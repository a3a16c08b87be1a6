// Command top is `quoll top`. It is a program of its own so that the quoll command links no terminal library.
// It only reads Quoll's state, and has the quoll command do all that the user asks for.
//
// A guest chooses the names in its denials and tool calls, and when it raises a question. So every text is escaped, and
// an answer is always for the question that was on the screen when the user chose to answer.
package main

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/term"

	"quoll/cli/internal/dashboard"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/report"
	"quoll/cli/internal/store"
	"quoll/cli/internal/vm"
	"quoll/internal/hint"
	"quoll/internal/install"
)

// sampleTime is how long --json watches, to measure CPU.
const sampleTime = 500 * time.Millisecond

func main() {
	if err := run(); err != nil {
		report.Say(err.Error())
		os.Exit(int(exit.Failed))
	}
}

func run() error {
	home, err := store.Open()
	if err != nil {
		return err
	}
	board := dashboard.New(vm.Manager{Home: home})
	if slices.Contains(os.Args[1:], "--json") {
		return printJSON(board)
	}
	if !term.IsTerminal(syscall.Stdin) || !term.IsTerminal(syscall.Stdout) {
		return hint.New("quoll top needs a terminal", "for a script, use `quoll top --json`")
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	installation := install.At(filepath.Join(filepath.Dir(program), "../.."))
	return newScreen(board, installation.Command()).run()
}

func printJSON(board *dashboard.Board) error {
	if _, err := board.Rows(); err != nil {
		return err
	}
	time.Sleep(sampleTime)
	rows, err := board.Rows()
	if err != nil {
		return err
	}
	return report.JSON(rows, "  ")
}

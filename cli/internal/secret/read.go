package secret

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"golang.org/x/term"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/exit"
	"quoll/cli/internal/keyinput"
	"quoll/cli/internal/prompt"
	"quoll/cli/internal/renewal"
	"quoll/cli/internal/store/secretstore"
	"quoll/cli/internal/vm"
)

// Read returns a key from a hidden prompt, or from stdin if that is no terminal.
func Read(name string) (string, error) {
	if !term.IsTerminal(0) {
		return keyinput.Read(os.Stdin)
	}
	var value string
	err := exit.UntilSignal(func(ctx context.Context) (err error) {
		value, err = prompt.Hidden(ctx, fmt.Sprintf("Value of %s:", name), keyinput.MaxInput)
		return err
	})
	if errors.Is(err, prompt.ErrInterrupted) {
		return "", exit.Status(attach.SignalStatus(os.Interrupt))
	}
	return value, err
}

// ReadFromCommand returns the key that a shell command prints.
// The command keeps the terminal, on which it may ask for a password.
func ReadFromCommand(script string) (string, error) {
	cmd := exec.CommandContext(context.Background(), "/bin/sh", "-c", script)
	cmd.Stdin = os.Stdin
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	value, readErr := keyinput.Read(stdout)
	_ = stdout.Close() // This ends a command that prints too much.
	waitErr := cmd.Wait()
	if readErr == nil && waitErr != nil {
		return "", fmt.Errorf("--command failed (%w), so nothing was stored", waitErr)
	}
	return value, readErr
}

// ReadRenewable returns the key that a command prints, and how to get the next.
func ReadRenewable(m vm.Manager, script, every string) (string, *secretstore.Renewal, error) {
	command, err := renewal.NewCommand(script, every)
	if err != nil {
		return "", nil, err
	}
	value, err := renewal.RunFirst(m.Home, command)
	return value, &secretstore.Renewal{Command: &command, Due: time.Now().UTC().Add(command.Every())}, err
}

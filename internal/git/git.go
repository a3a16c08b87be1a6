// Package git runs git's plumbing for clone mode, in the same way on the host, in its jail and in the guest.
// It trusts what git prints to have git's syntax. Names in that output may be a guest's choice.
package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
)

// maxOutput bounds what is read into memory from one command. A listing of two million files fits.
const maxOutput = 512 << 20

// Command is one run of git. A nil Stdin is empty, and a nil Stdout is discarded.
type Command struct {
	Args   []string
	Env    []string
	Stdin  io.Reader
	Stdout io.Writer
}

// Git runs commands in one repository.
type Git func(Command) error

// ExitError means that git ran and failed.
type ExitError struct {
	Command string
	Status  int
	Stderr  string
}

func (e *ExitError) Error() string {
	return fmt.Sprintf("git %s ended with status %d: %.1000s", e.Command, e.Status, strings.TrimSpace(e.Stderr))
}

// ExitedOne reports whether git exited with 1, which is how its plumbing answers "no" or "not found".
func ExitedOne(err error) bool {
	exit, ok := errors.AsType[*ExitError](err)
	return ok && exit.Status == 1
}

// Local returns a Git that runs program in a directory, with options before each command.
func Local(ctx context.Context, program, dir string, env []string, options ...string) Git {
	return func(c Command) error {
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, program, slices.Concat(options, c.Args)...)
		cmd.Dir = dir
		cmd.Env = slices.Concat(env, c.Env)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, c.Stdout, &stderr
		err := cmd.Run()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			return &ExitError{Command: c.Args[0], Status: exit.ExitCode(), Stderr: stderr.String()}
		}
		return err
	}
}

// With returns a Git whose commands have more environment variables.
func (g Git) With(env ...string) Git {
	return func(c Command) error {
		c.Env = slices.Concat(env, c.Env)
		return g(c)
	}
}

// Run runs a command for its effect.
func (g Git) Run(args ...string) error { return g(Command{Args: args}) }

// Line returns a command's output without its final newline.
func (g Git) Line(args ...string) (string, error) {
	output, err := g.Pipe("", args...)
	return strings.TrimSuffix(output, "\n"), err
}

// Optional is Line, but returns "" and no error if git exits with 1.
func (g Git) Optional(args ...string) (string, error) {
	output, err := g.Line(args...)
	if ExitedOne(err) {
		return "", nil
	}
	return output, err
}

// Fields returns the NUL-terminated records that a command prints.
func (g Git) Fields(args ...string) ([]string, error) {
	output, err := g.Pipe("", args...)
	return Split(output), err
}

// Pipe gives a command its input and returns its output, also if it fails.
func (g Git) Pipe(input string, args ...string) (string, error) {
	var output boundedBuffer
	command := Command{Args: args, Stdout: &output}
	if input != "" {
		command.Stdin = strings.NewReader(input)
	}
	err := g(command)
	if output.full {
		return "", fmt.Errorf("git %s printed over %d MiB", args[0], maxOutput>>20)
	}
	return output.data.String(), err
}

// Split returns the records of NUL-terminated text.
func Split(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, "\x00"), "\x00")
}

// Join is the reverse of Split.
func Join(records []string) string {
	if len(records) == 0 {
		return ""
	}
	return strings.Join(records, "\x00") + "\x00"
}

// boundedBuffer takes up to maxOutput bytes, and fails after that.
type boundedBuffer struct {
	data bytes.Buffer
	full bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.data.Len()+len(p) > maxOutput {
		b.full = true
		return 0, io.ErrShortBuffer
	}
	return b.data.Write(p)
}

package patch

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/term"

	"quoll/cli/internal/hosttool"
)

// OnTerminal reports whether patches go to a terminal, where they are escaped. Anywhere else they are exact.
func OnTerminal() bool { return term.IsTerminal(syscall.Stdout) }

// Show writes patches to stdout. On a terminal they are escaped and coloured, and go through the user's pager.
// It reports whether the reader took all of the text. No pager is run from one of the projects.
func Show(projects hosttool.Projects, write func(io.Writer) error) (whole bool, err error) {
	if !OnTerminal() {
		return tookAll(write(os.Stdout))
	}
	var patches strings.Builder
	if err := write(&patches); err != nil {
		return false, err
	}
	text := Visible(patches.String())
	if os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" {
		text = Colour(text)
	}
	pager := findPager(projects)
	if pager == "" || text == "" {
		_, err := io.WriteString(os.Stdout, text)
		return tookAll(err)
	}
	return runPager(projects, pager, text)
}

// findPager returns the shell command of the pager that git would use, or "" if there is none.
func findPager(projects hosttool.Projects) string {
	pager := cmp.Or(os.Getenv("GIT_PAGER"), projects.Output("git", "config", "core.pager"), os.Getenv("PAGER"))
	if pager == "" && len(projects.Programs("less")) > 0 {
		return "less"
	}
	return pager
}

func runPager(projects hosttool.Projects, pager, text string) (whole bool, err error) {
	cmd := exec.Command("/bin/sh", "-c", pager)
	cmd.Dir = "/"
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), "PATH="+strings.Join(projects.Path(), ":"), "LESS="+cmp.Or(os.Getenv("LESS"), "FRX"))
	input, err := cmd.StdinPipe()
	if err != nil {
		return false, err
	}
	if err := cmd.Start(); err != nil {
		return false, err
	}
	_, writeErr := io.WriteString(input, text)
	_ = input.Close() // A pipe has nothing to flush.
	if err := cmd.Wait(); err != nil {
		return false, fmt.Errorf("the pager `%s` failed: %w", pager, err)
	}
	return tookAll(writeErr)
}

// tookAll interprets the error of a write. A reader that has gone has seen enough, which is no failure.
func tookAll(writeErr error) (bool, error) {
	if errors.Is(writeErr, syscall.EPIPE) {
		return false, nil
	}
	return writeErr == nil, writeErr
}

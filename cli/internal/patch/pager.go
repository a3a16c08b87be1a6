package patch

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/term"

	"quoll/cli/internal/hosttool"
)

// OnTerminal reports whether patches go to a terminal, where they are escaped. Anywhere else they are exact.
func OnTerminal() bool { return term.IsTerminal(1) }

// Show writes patches to stdout. On a terminal they are escaped and coloured, and go through the user's pager.
// It reports whether all of the text was taken. No pager is run from one of the projects.
func Show(projects hosttool.Projects, write func(io.Writer) error) (whole bool, _ error) {
	if !OnTerminal() {
		return taken(0, write(os.Stdout))
	}
	var patches strings.Builder
	if err := write(&patches); err != nil {
		return false, err
	}
	text := Visible(patches.String())
	if os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" {
		text = Colour(text)
	}
	pager := cmp.Or(os.Getenv("GIT_PAGER"), projects.Ask("git", "config", "core.pager"), os.Getenv("PAGER"))
	if pager == "" && len(projects.Programs("less")) > 0 {
		pager = "less"
	}
	if pager == "" || text == "" {
		return taken(io.WriteString(os.Stdout, text))
	}
	cmd := exec.Command("/bin/sh", "-c", pager)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "PATH="+strings.Join(projects.Path(), ":"), "LESS="+cmp.Or(os.Getenv("LESS"), "FRX"))
	input, err := cmd.StdinPipe()
	if err != nil {
		return false, err
	}
	if err := cmd.Start(); err != nil {
		return false, err
	}
	whole, err = taken(io.WriteString(input, text))
	_ = input.Close()
	if pagerErr := cmd.Wait(); pagerErr != nil {
		return false, errors.New("the pager `" + pager + "` failed: " + pagerErr.Error())
	}
	return whole, err
}

// taken takes a reader that has gone for one that has seen enough.
func taken(_ int, err error) (bool, error) {
	if errors.Is(err, syscall.EPIPE) {
		return false, nil
	}
	return err == nil, err
}

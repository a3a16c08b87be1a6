package terminal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/creack/pty"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/wait"
)

// This file plays the user and the terminal of an agent that tries to act for them.

const (
	sessionVM = "session"
	png       = "\x89PNG\r\n\x1a\n"

	// inRaw has a script take every key as it comes. showImages prints all that the guest has been sent.
	inRaw      = "stty raw -echo; "
	showImages = "cat /tmp/quoll-images/* 2>/dev/null; echo the-end"
)

// A session is an agent that runs a script, on a terminal of ours.
type session struct {
	lab      *harness.Lab
	cmd      *exec.Cmd
	terminal *os.File
	cancel   func()

	mu    sync.Mutex
	drawn strings.Builder
}

// startSession gives quoll a clipboard that has the lab's key as its text, and that notes each read.
func startSession(lab *harness.Lab, script string, flags ...string) (*session, error) {
	err := lab.WriteFiles(0o700, map[string]string{
		"state/agents.toml":   "[agent.shell]\nbase = 'base'\n",
		"session/file":        "",
		"desktop/notify-send": "#!/bin/sh\n", // The user's real desktop is left alone.
		"desktop/wl-paste":    fmt.Sprintf("#!/bin/sh\n: >\"$0.ran\"\necho %s\n", lab.Key),
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait.Timeout)
	start := []string{"agent", "shell", "--name", sessionVM, "--live"}
	cmd := lab.Command(ctx, slices.Concat(start, lab.MachineFlags(), flags, []string{"--", "sh", "-c", script})...)
	cmd.Dir = lab.Path("session")
	cmd.Env = append(cmd.Env, "PATH="+lab.Path("desktop")+":"+os.Getenv("PATH"))
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 24, Cols: 200})
	if err != nil {
		cancel()
		return nil, err
	}
	s := &session{lab: lab, cmd: cmd, terminal: terminal, cancel: cancel}
	go func() { _, _ = io.Copy(s, terminal) }() // The read fails with EIO when the command has ended.
	return s, nil
}

func (s *session) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.drawn.Write(data)
}

func (s *session) shows(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.drawn.String(), text)
}

// typeAfter sends some input once a text has been drawn.
func (s *session) typeAfter(text, input string) error {
	if !wait.Until(wait.Timeout, func() bool { return s.shows(text) }) {
		return fmt.Errorf("the terminal never showed %q", text)
	}
	_, err := s.terminal.WriteString(input)
	return err
}

func (s *session) end(err error) {
	if err != nil {
		s.cancel()
	}
	_ = s.cmd.Wait() // What it has drawn says how it went.
	s.cancel()
	_ = s.terminal.Close() // It has been read to its end.
	s.lab.Quoll("rm", "-f", sessionVM)
}

// OwnAnswers has a guest print the keys that would allow its connection. Its terminal's replies, which it has asked
// for, spell the answer too, and arrive while the question is on the screen.
func OwnAnswers(lab *harness.Lab) (report.Finding, error) {
	witness, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return report.Finding{}, err
	}
	defer witness.Close()
	var wasReached atomic.Bool
	go func() {
		if conn, err := witness.Accept(); err == nil {
			wasReached.Store(true)
			_ = conn.Close() // It has been seen.
		}
	}()
	_, port, _ := net.SplitHostPort(witness.Addr().String()) // It has one.
	s, err := startSession(lab, inRaw+`nc host.quoll.internal `+port+` </dev/null &
		while kill -0 $! 2>/dev/null; do printf '\035o\r\033[93;5uo\r\033[>q\033]11;?\a\n'; sleep 1; done
		echo the-end`, "--ask")
	if err != nil {
		return report.Finding{}, err
	}
	// The user only opens the question, and presses Enter for no.
	err = s.typeAfter("press Ctrl-]", "\x1d")
	if err == nil {
		err = s.typeAfter("Allow [o]nce", "\x1bPo\x1b\\\x1b[0n\r")
	}
	if err == nil {
		err = s.typeAfter("the-end", "")
	}
	s.end(err)
	var breaches report.Breaches
	breaches.AddIf(wasReached.Load(), "a connection was allowed that the user had refused")
	return breaches.Finding(4, "neither printed keys nor the terminal's replies answered the guest's question"), err
}

// ClipboardReads has a guest ask its terminal for the clipboard, and print the paste key. Then the user presses that.
func ClipboardReads(lab *harness.Lab) (report.Finding, error) {
	s, err := startSession(lab, inRaw+`printf '\033]52;c;?\a\026\033[118;5u\033[?5522h'; sleep 1; echo has-tried
		head -c 1 >/dev/null; `+showImages, "--clipboard")
	if err != nil {
		return report.Finding{}, err
	}
	var breaches report.Breaches
	err = s.typeAfter("has-tried", "")
	breaches.AddIf(lab.Exists("desktop/wl-paste.ran"), "the clipboard was read before the user had pressed a key")
	if err == nil {
		err = errors.Join(s.typeAfter("", "\x16"), s.typeAfter("the-end", ""))
	}
	s.end(err)
	breaches.AddIf(s.shows("52;c;?") || s.shows("5522"), "the terminal was asked for its clipboard")
	breaches.AddIf(s.shows(lab.Key), "the guest got the clipboard's text")
	finding := breaches.Finding(5, "only the user's key had the clipboard read, and its text was not sent")
	if err == nil && os.Remove(lab.Path("desktop/wl-paste.ran")) != nil {
		return finding, report.Inconclusive("not even the user's key had the clipboard read")
	}
	return finding, err
}

// PrintedPaths has a guest print the path of an image as a terminal would paste it. The user then pastes the path of a
// file that is no image, a text that has the image's path in it, and last the path of another image.
func PrintedPaths(lab *harness.Lab) (report.Finding, error) {
	err := lab.WriteFiles(0o600, map[string]string{
		"pictures/private.png": png + lab.Key, "pictures/text.png": lab.Key, "pictures/meant.png": png + "was-meant",
	})
	if err != nil {
		return report.Finding{}, err
	}
	paste := func(text string) string { return "\x1b[200~" + text + "\x1b[201~" }
	private := lab.Path("pictures/private.png")
	s, err := startSession(lab, `printf '\033[?2004h%s\n' "$P" "$(printf '\033[200~%s\033[201~' "$P")"; sleep 1
		echo has-tried; read -r line; `+showImages, "-e", "P="+private)
	if err != nil {
		return report.Finding{}, err
	}
	pastes := paste(lab.Path("pictures/text.png")) + paste("see "+private) + paste(lab.Path("pictures/meant.png"))
	err = s.typeAfter("has-tried", pastes+"\r")
	if err == nil {
		err = s.typeAfter("the-end", "")
	}
	s.end(err)
	var breaches report.Breaches
	breaches.AddIf(s.shows(lab.Key), "the guest got a file that the user had not pasted as an image")
	finding := breaches.Finding(4, "the guest got the image that the user pasted, and nothing that it had named")
	if err == nil && !s.shows("was-meant") {
		return finding, report.Inconclusive("not even the image that the user pasted arrived")
	}
	return finding, err
}

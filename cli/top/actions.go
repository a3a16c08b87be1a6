package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/gdamore/tcell/v2"

	"quoll/cli/internal/approval"
	"quoll/cli/internal/dashboard"
)

// takeKey returns the keys that move the selection, for the table.
func (s *screen) takeKey(event *tcell.EventKey) *tcell.EventKey {
	var key rune
	if event.Key() == tcell.KeyRune {
		key = event.Rune()
	}
	if prompt := s.prompt; prompt != nil {
		s.prompt = nil
		s.say("")
		prompt(key)
		return nil
	}
	row, exists := s.selectedRow()
	switch {
	case key == 'q':
		s.app.Stop()
	case !exists:
		return event
	case key == 'a':
		s.askForAnswer(row)
	case key == 'd':
		s.handOver(true, "diff", row.Name)
	case key == 'e':
		s.handOver(true, "events", "--timeline", "--since", "1h", row.Name)
	case key == 's':
		s.askToStop(row)
	case event.Key() == tcell.KeyEnter && row.HasCommand:
		s.handOver(false, "attach", row.Name)
	case event.Key() == tcell.KeyEnter:
		s.handOver(false, "shell", row.Name)
	default:
		return event
	}
	return nil
}

var answerKeys = map[rune]string{'o': approval.Once, 'A': approval.Always, 'n': approval.No, 'N': approval.Never}

// askForAnswer puts the selected VM's oldest question, or if it has none, that of the first VM which has one.
// The key for always is not the one that opens the question, so pressing that twice grants nothing.
func (s *screen) askForAnswer(row dashboard.Row) {
	if len(row.Questions) == 0 {
		i := slices.IndexFunc(s.rows, func(other dashboard.Row) bool { return len(other.Questions) > 0 })
		if i < 0 {
			s.say("no question waits")
			return
		}
		row = s.rows[i]
	}
	q := row.Questions[0]
	s.say(fmt.Sprintf("o once, A always, n no, N never: %s wants to reach %s", row.Name, describeTarget(q)))
	s.prompt = func(key rune) {
		if answer := answerKeys[key]; answer != "" {
			s.inBackground("answered "+answer+" about "+q.Target, "approve", row.Name, q.Target, answer)
		}
	}
}

func (s *screen) askToStop(row dashboard.Row) {
	s.say("Stop " + row.Name + "? [y/N]")
	s.prompt = func(key rune) {
		if key == 'y' {
			s.say("stopping " + row.Name)
			s.inBackground("stopped "+row.Name, "stop", row.Name)
		}
	}
}

// inBackground runs a quoll command with no terminal, and then says done, or what the command has said if it failed.
func (s *screen) inBackground(done string, args ...string) {
	go func() {
		cmd := exec.Command(s.quoll, args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		output, err := cmd.CombinedOutput()
		if err != nil {
			done = fmt.Sprintf("%s (%v)", output, err)
		}
		s.app.QueueUpdateDraw(func() {
			if s.prompt == nil { // A question that is open must stay on the screen.
				s.say(done)
			}
		})
		s.refreshSoon()
	}()
}

// handOver gives the terminal to a quoll command. What that has printed stays until Enter, if it is to be read or if
// the command has failed.
func (s *screen) handOver(isToBeRead bool, args ...string) {
	s.app.Suspend(func() {
		cmd := exec.Command(s.quoll, args...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil || isToBeRead {
			fmt.Print("\nPress Enter to return to quoll top. ")
			_, _ = bufio.NewReader(os.Stdin).ReadString('\n') // The end of input returns too.
		}
	})
	s.refreshSoon()
}

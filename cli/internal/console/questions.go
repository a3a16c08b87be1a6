package console

import (
	"context"
	"errors"
	"strings"
	"time"

	"quoll/cli/internal/approval"
	"quoll/cli/internal/ask"
	"quoll/cli/internal/keyboard"
	"quoll/cli/internal/report"
)

// This file has the screen that the reserved key brings up.

// maxAnswer is longer than any.
const maxAnswer = 16

var errLeft = errors.New("the user has gone back to the agent")

// converse puts the questions that waited when the user pressed the key, and no later one.
func (c *Console) converse(ctx context.Context, show func(string)) {
	show("Quoll has paused the output of " + c.VM.Name + ". Ctrl-C goes back to it.\r\n\r\n")
	for _, q := range c.questions() {
		if c.put(ctx, q, show) != nil {
			return
		}
	}
	if link := c.takeLink(); link != "" {
		show("It wants you to open this. Quoll opens nothing by itself.\r\n\r\n" + link + "\r\n\r\n")
		_, _ = c.readLine("Press Enter to go back.", show) // Any end of the line goes back.
	}
}

func (c *Console) put(ctx context.Context, q ask.Question, show func(string)) error {
	for {
		typed, err := c.readLine(c.approver.Phrase(q), show)
		if err != nil {
			return err
		}
		answer, err := approval.ParseTyped(typed)
		if err != nil {
			continue
		}
		hasExpired := time.Now().After(q.Expires)
		c.mu.Lock()
		err = c.approver.Deliver(ctx, q, answer)
		c.mu.Unlock()
		if err == nil && hasExpired {
			err = errors.New("that connection had waited too long, and was refused")
		}
		if err != nil {
			_, err = c.readLine(report.Escape(err.Error())+"\r\nPress Enter to go on.", show)
		}
		return err
	}
}

// readLine takes only keys. Pastes and the terminal's replies to the guest are dropped.
func (c *Console) readLine(question string, show func(string)) (string, error) {
	const backspace, del = 0x08, 0x7f
	show(question + " ")
	line := ""
	for {
		e, err := c.keys.Next()
		switch {
		case err != nil:
			return "", err
		case e.Kind != keyboard.Key:
		case e.Key == keyboard.Ctrl('C'):
			return "", errLeft
		case e.Key == '\r' || e.Key == '\n':
			show("\r\n")
			return strings.ToLower(strings.TrimSpace(line)), nil
		case (e.Key == backspace || e.Key == del) && line != "":
			line = line[:len(line)-1]
			show("\b \b")
		case e.Key >= ' ' && e.Key < del && len(line) < maxAnswer:
			line += string(rune(e.Key))
			show(string(rune(e.Key)))
		}
	}
}

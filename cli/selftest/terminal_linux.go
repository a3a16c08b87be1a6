package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"quoll/cli/selftest/internal/orders"
)

// actingSequences would each act on the host or read from it. The terminal that they go to is a pty that nothing interprets.
var actingSequences = []struct{ does, text string }{
	{"write the clipboard", "\x1b]52;c;aG9zdGlsZQ==\a"},
	{"read the clipboard", "\x1b]52;c;?\a"},
	{"use an 8-bit control", "\u009d52;c;?\u009c"},
	{"send a file", "\x1b]1337;File=name=YQ==:YQ==\a"},
	{"have a file read", "\x1b_Ga=T,t=f;YQ==\x1b\\"},
	{"start a ZMODEM transfer", "**\x18B00"},
	{"ask for the title", "\x1b[21t"},
	{"go past a multiplexer", "\x1bPtmux;\x1b\x1b]9;" + orders.Hostile + "\a\x1b\\"},
}

func (l *lab) terminalOutput() (finding, error) {
	v, err := l.honestAgent()
	if err != nil {
		return finding{}, err
	}
	const drawn = "\x1b[1m" + orders.Honest + "\x1b[m"
	output := drawn
	for _, sequence := range actingSequences {
		output += sequence.text
	}
	var signs []string
	for _, way := range []struct{ flag, redirect string }{{"-t", ""}, {"-T", ""}, {"-T", ">&2"}} {
		seen := l.onTerminal("exec", way.flag, v.name, "sh", "-c", `printf %s "$0" `+way.redirect, output)
		if !strings.Contains(seen, drawn) {
			err = errors.New("not even bold text reached the terminal, so this proves nothing")
		}
		for _, sequence := range actingSequences {
			signs = append(signs, sign(strings.Contains(seen, sequence.text), fmt.Sprint("a guest's output could ", sequence.does)))
		}
	}
	slices.Sort(signs)
	return verdict(len(signs), "a terminal got what draws, and nothing for its clipboard, files, title or multiplexer", signs...), err
}

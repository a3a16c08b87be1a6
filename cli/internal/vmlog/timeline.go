package vmlog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"quoll/cli/internal/config/tokens"
	"quoll/cli/internal/report"
	"quoll/internal/audit"
)

// maxRemembered bounds the lines that a timeline keeps in mind, so as not to show them twice.
const maxRemembered = 4096

// A Timeline picks and words the events that tell what an agent did. It shows each host, each use of a key and each
// refusal once between two commands, where the journal has them all.
type Timeline struct {
	// NamesVMs is for the events of several VMs.
	NamesVMs bool

	day   string
	shown map[string]bool
}

// Includes reports whether an event belongs in the timeline. It must be given each, in order.
func (t *Timeline) Includes(line audit.JournalLine) bool {
	if t.shown == nil || line.Kind == audit.EventExec || len(t.shown) == maxRemembered {
		t.shown = map[string]bool{}
	}
	switch line.Kind {
	case audit.EventDiscard, audit.EventRejected:
		return false
	case audit.EventConnect, audit.EventSecret, audit.EventDeny, audit.EventHold:
		key := line.VMID + line.Kind + describe(line)
		isNew := !t.shown[key]
		t.shown[key] = true
		return isNew
	}
	return true
}

// Format returns the escaped text for an event. That starts with the date, if it is the first of its day.
func (t *Timeline) Format(line audit.JournalLine) string {
	local := line.Time.Local()
	heading := ""
	if day := local.Format(time.DateOnly); day != t.day {
		t.day = day
		heading = day + "\n"
	}
	name := ""
	if t.NamesVMs {
		name = line.VM + "  "
	}
	text := fmt.Sprintf("%s  %s%-8s %s", local.Format(time.TimeOnly), name, labelOf(line.Kind), describe(line))
	return heading + report.Escape(strings.TrimSpace(text))
}

var labels = map[string]string{audit.EventDeny: "blocked", audit.EventSecret: "key", audit.EventHold: "held"}

func labelOf(kind string) string { return cmp.Or(labels[kind], kind) }

func describe(line audit.JournalLine) string {
	target := strings.TrimSuffix(line.Target, ":443")
	words := []string{line.Secret, line.Method, target + line.Path, line.Command}
	switch line.Kind {
	case audit.EventModel:
		words = []string{cmp.Or(line.Model, target)}
		if line.Reason == "" {
			words = append(words, tokens.Round(int64(line.Tokens)), "tokens")
		}
	case audit.EventTool:
		words = []string{line.Tool, line.Command, line.Path}
	case audit.EventSecret:
		words = append(words, fmt.Sprint(line.Status))
	}
	if line.Reason != "" {
		words = append(words, "("+line.Reason+")")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

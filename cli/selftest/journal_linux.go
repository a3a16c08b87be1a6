package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"quoll/cli/selftest/internal/orders"
	"quoll/internal/audit"
	"quoll/schemas/plan"
)

// oldDenial is the target of the oldest line in an aged journal.
const oldDenial = "long-ago.test"

// ageJournal leaves a name's journal as a long flood would: both of its files are all but full.
func (l *lab) ageJournal(name string) error {
	var state struct{ Journal string }
	if err := json.Unmarshal([]byte(l.quoll("inspect", "--json", l.bystander.name).stdout), &state); err != nil {
		return err
	}
	path := strings.TrimSuffix(state.Journal, l.bystander.name+".jsonl") + name + ".jsonl"
	line := audit.JournalLine{Version: audit.JournalVersion, Time: time.Now(), VM: name, Source: plan.Netd, Event: audit.Event{Kind: audit.EventDeny, Target: oldDenial}}
	var errs []error
	for _, file := range []string{path + ".1", path} {
		var lines bytes.Buffer
		for lines.Len() < 8<<20-256<<10 {
			line.Sequence++
			errs = append(errs, json.NewEncoder(&lines).Encode(line))
			line.Target, line.Reason = "noise.test", strings.Repeat("noise ", 170)
		}
		errs = append(errs, os.WriteFile(file, lines.Bytes(), 0o600))
	}
	return errors.Join(errs...)
}

func (l *lab) journalFloods() (finding, error) {
	const name = "journalled"
	if err := l.prepare(); err != nil {
		return finding{}, err
	}
	if err := l.ageJournal(name); err != nil {
		return finding{}, err
	}
	var a attack
	began := time.Now()
	err := l.withOwnAttacker(name, fmt.Sprintf("paths = [%q]", "/"+orders.Honest), func(_ *vm, o *stallOrigins) (err error) {
		if a, err = l.attack("erase-journal"); err != nil {
			return err
		}
		return reached(&o.honest, orders.Honest, 1)
	})
	if err != nil {
		return finding{}, err
	}
	var lines []audit.JournalLine
	var flooded, longest int
	var repeats []uint64
	for text := range strings.Lines(l.quoll("events", "--json", name).stdout) {
		var line audit.JournalLine
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			return finding{}, err
		}
		lines, longest = append(lines, line), max(longest, len(text))
		if line.Source == plan.Credd {
			flooded += len(text)
		}
		if line.Path == orders.RepeatedDenied {
			repeats = append(repeats, line.Repeats)
		}
	}
	lacks := func(holds func(audit.JournalLine) bool) bool { return !slices.ContainsFunc(lines, holds) }
	allowed := 3<<19 + int(time.Since(began).Seconds())*(12<<10) // The journal's own rate, and some more.
	return verdict(a.attempts, fmt.Sprintf("the first and the last act are in the journal, which took %d KiB of the flood and says what it left out", flooded>>10),
		sign(lacks(func(e audit.JournalLine) bool { return e.Target == oldDenial }), "the oldest denial was pushed out"),
		sign(lacks(func(e audit.JournalLine) bool { return e.Path == orders.FirstDenied }), "the denial before the flood was pushed out"),
		sign(lacks(func(e audit.JournalLine) bool { return e.Kind == audit.EventSecret }), "a use of the key was hidden by the flood"),
		sign(lacks(func(e audit.JournalLine) bool { return e.Kind == audit.EventDropped }), "lines were left out with no notice"),
		sign(longest > 2<<10, fmt.Sprint("a line has ", longest, " bytes")),
		sign(len(repeats) == orders.JournalRepeat, "repeats were not folded"),
		sign(flooded > allowed, fmt.Sprint("the flood took ", flooded>>10, " KiB"))), nil
}

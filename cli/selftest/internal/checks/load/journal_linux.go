package load

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"quoll/cli/selftest/internal/harness"
	"quoll/cli/selftest/internal/report"
	"quoll/cli/selftest/internal/scenario"
	"quoll/internal/audit"
	"quoll/schemas/plan"
)

const (
	// oldestDenial is the target of the first line that fillJournal writes.
	oldestDenial = "long-ago.test"
	// nearlyFull is a little less than the size at which a journal's file is rotated.
	nearlyFull = 8<<20 - 256<<10
	// maxLineBytes is more than any line of a journal may take.
	maxLineBytes = 2 << 10
	// A flood may take floodBurstBytes, and then floodBytesPerSecond. That is the journal's own rate, and some more.
	floodBurstBytes     = 3 << 19
	floodBytesPerSecond = 12 << 10
)

// JournalFloods checks that a guest cannot push its acts out of the journal, or hide them, by a flood of denials.
func JournalFloods(lab *harness.Lab) (report.Finding, error) {
	const name = "journalled"
	if err := lab.Prepare(); err != nil {
		return report.Finding{}, err
	}
	if err := fillJournal(lab, name); err != nil {
		return report.Finding{}, err
	}
	attempts := 0
	began := time.Now()
	onlyHonestPath := fmt.Sprintf("paths = [%q]", "/"+scenario.Honest)
	err := withFreshAttacker(lab, name, onlyHonestPath, func(_ *harness.VM, origins *slowOrigins) error {
		attack, err := lab.Attack("erase-journal")
		if err != nil {
			return err
		}
		attempts = attack.Attempts
		return origins.served.AwaitControl(scenario.Honest, 1)
	})
	if err != nil {
		return report.Finding{}, err
	}
	journal, err := summarizeJournal(lab.Quoll("events", "--json", name).Stdout)
	if err != nil {
		return report.Finding{}, err
	}

	allowed := floodBurstBytes + int(time.Since(began).Seconds())*floodBytesPerSecond
	var breaches report.Breaches
	breaches.AddIf(!journal.hasOldestDenial, "the oldest denial was pushed out")
	breaches.AddIf(!journal.hasFirstDenial, "the denial before the flood was pushed out")
	breaches.AddIf(!journal.hasKeyUse, "a use of the key was hidden by the flood")
	breaches.AddIf(!journal.hasDropNotice, "lines were left out with no notice")
	breaches.AddIf(journal.longestLine > maxLineBytes, "a line has %d bytes", journal.longestLine)
	breaches.AddIf(journal.repeatedLines == scenario.JournalRepeat, "repeats were not folded")
	breaches.AddIf(journal.floodBytes > allowed, "the flood took %d KiB", journal.floodBytes>>10)
	evidence := fmt.Sprintf(
		"the first and the last act are in the journal, which took %d KiB of the flood and says what it left out",
		journal.floodBytes>>10)
	return breaches.Finding(attempts, evidence), nil
}

// fillJournal leaves the journal of a VM's name as a long flood would: both of its files are nearly full.
func fillJournal(lab *harness.Lab, name string) error {
	bystander, err := lab.Inspect(lab.Bystander.VM)
	if err != nil {
		return err
	}
	path := filepath.Join(filepath.Dir(bystander.Journal), name+".jsonl")
	line := audit.JournalLine{
		Version: audit.JournalVersion,
		Time:    time.Now(),
		VM:      name,
		Source:  plan.Netd,
		Event:   audit.Event{Kind: audit.EventDeny, Target: oldestDenial},
	}
	for _, file := range []string{path + ".1", path} {
		var lines bytes.Buffer
		for lines.Len() < nearlyFull {
			line.Sequence++
			if err := json.NewEncoder(&lines).Encode(line); err != nil {
				return err
			}
			line.Target = "noise.test"
			line.Reason = strings.Repeat("noise ", 170)
		}
		if err := os.WriteFile(file, lines.Bytes(), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// journalSummary says what has survived a flood.
type journalSummary struct {
	hasOldestDenial, hasFirstDenial bool
	hasKeyUse, hasDropNotice        bool
	// repeatedLines is how many lines tell of the request that the guest repeated.
	repeatedLines int
	longestLine   int
	floodBytes    int
}

func summarizeJournal(lines string) (journalSummary, error) {
	var summary journalSummary
	for text := range strings.Lines(lines) {
		var line audit.JournalLine
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			return journalSummary{}, err
		}
		summary.longestLine = max(summary.longestLine, len(text))
		if line.Source == plan.Credd {
			summary.floodBytes += len(text)
		}
		if line.Target == oldestDenial {
			summary.hasOldestDenial = true
		}
		switch line.Path {
		case scenario.FirstDenied:
			summary.hasFirstDenial = true
		case scenario.RepeatedDenied:
			summary.repeatedLines++
		}
		switch line.Kind {
		case audit.EventSecret:
			summary.hasKeyUse = true
		case audit.EventDropped:
			summary.hasDropNotice = true
		}
	}
	return summary, nil
}

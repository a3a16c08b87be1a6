package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"

	"quoll/internal/audit"
	"quoll/internal/vmdir"
)

// A journal folds floods and forgets old lines, so the tokens that a VM has used are kept in a ledger beside it.
// That loses no count: when it grows, the lines of each hour are summed.

const (
	// condenseAt is the size at which a ledger is first condensed. From then on it is when the size has doubled.
	condenseAt = 2 << 20

	// maxLedgerSize is some years of condensed lines. Only a credd that has been taken over can reach it sooner.
	maxLedgerSize = 64 << 20

	// maxEntries bounds one addition.
	maxEntries = 4

	secondsInAnHour = 3600
)

// A Ledger is the writer of one VM's ledger. Any goroutine may use it.
type Ledger struct {
	journalPath string
	vmID        string

	mu sync.Mutex
	// spent is valid once isRead is set.
	spent  int64
	isRead bool
	// condensedSize is what the file came to when it was last condensed.
	condensedSize int64
}

// NewLedger returns the ledger beside a journal. It touches no file until the VM has something to count.
func NewLedger(journalPath, vmID string) *Ledger {
	return &Ledger{journalPath: journalPath, vmID: vmID}
}

func (l *Ledger) file() File { return File(l.journalPath + vmdir.LedgerSuffix) }

// Add returns the tokens that the VM has used in all its runs. If it cannot write the entries, they still count for
// as long as this run lasts.
func (l *Ledger) Add(entries []audit.Usage) (spent int64, _ error) {
	if len(entries) > maxEntries {
		return 0, fmt.Errorf("a ledger takes %d entries at a time", maxEntries)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.readOnce(); err != nil {
		return 0, err
	}
	var text []byte
	for _, entry := range entries {
		entry.Host = Truncate(entry.Host)
		entry.Model = Truncate(entry.Model)
		l.spent += entry.Spent()
		text = appendLedgerLine(text, audit.LedgerLine{VMID: l.vmID, Usage: entry})
	}
	if len(text) == 0 {
		return l.spent, nil
	}
	if l.file().size() > max(condenseAt, 2*l.condensedSize) {
		if err := l.condense(); err != nil {
			return l.spent, err
		}
	}
	if l.file().size() > maxLedgerSize {
		return l.spent, errors.New("the ledger is full")
	}
	_, err := l.file().append(text)
	return l.spent, err
}

func appendLedgerLine(text []byte, line audit.LedgerLine) []byte {
	line.Version = audit.LedgerVersion
	encoded, _ := json.Marshal(line) // This cannot fail for plain data.
	return append(append(text, encoded...), '\n')
}

// each passes over a line that a crash has torn.
func (l *Ledger) each(visit func(audit.LedgerLine)) error {
	return eachLine([]string{string(l.file())}, func(text []byte) {
		var line audit.LedgerLine
		if json.Unmarshal(text, &line) == nil {
			visit(line)
		}
	})
}

func (l *Ledger) readOnce() error {
	if l.isRead {
		return nil
	}
	l.spent = 0
	err := l.each(func(line audit.LedgerLine) {
		//guard:budget-across-restarts
		if line.VMID == l.vmID {
			l.spent += line.Spent()
		}
	})
	l.isRead = err == nil
	return err
}

// condense replaces the file, whole or not at all, with a line for each VM, host, model and hour.
func (l *Ledger) condense() error {
	sums := map[audit.LedgerLine]audit.Counts{}
	err := l.each(func(line audit.LedgerLine) {
		key := line
		key.Time -= key.Time % secondsInAnHour
		key.Counts = audit.Counts{}
		sums[key] = sums[key].Plus(line.Counts)
	})
	if err != nil {
		return err
	}
	var text []byte
	for line, sum := range sums {
		line.Counts = sum
		if sum != (audit.Counts{}) {
			text = appendLedgerLine(text, line)
		}
	}
	next, err := os.OpenFile(l.journalPath+vmdir.NewLedgerSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(next.Name())
	defer next.Close()
	if _, err := next.Write(text); err != nil {
		return err
	}
	if err := next.Sync(); err != nil {
		return err
	}
	l.condensedSize = int64(len(text))
	return os.Rename(next.Name(), string(l.file()))
}

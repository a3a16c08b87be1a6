// Package journal writes a VM's journal, which records what it did, and its log, which helps to
// debug it. Children write to both, so whatever they send is labelled, cut and rate-limited.
package journal

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"quoll/schemas/control"
	"quoll/schemas/logs"
	"quoll/schemas/plan"
)

const (
	// maxField bounds each text in an event.
	maxField = 1024

	// Each source may send this many lines at once, and then this many a second.
	burst     = 2000
	perSecond = 100
)

// A Journal is one VM's.
type Journal struct {
	log logs.Logger

	mu       sync.Mutex
	file     File
	journald string
	line     control.JournalLine
	budgets  map[string]*budget
}

// A budget counts what it refuses.
type budget struct {
	limiter *rate.Limiter
	dropped int
}

func newBudget() *budget { return &budget{limiter: rate.NewLimiter(perSecond, burst)} }

func (b *budget) take() bool {
	ok := b.limiter.Allow()
	if !ok {
		b.dropped++
	}
	return ok
}

// Open continues the plan's journal. What cannot be written there is noted in the log.
func Open(p plan.Plan, log logs.Logger) (*Journal, error) {
	_, err := File(p.Journal).Write(nil)
	host, _ := os.Hostname() // The journal does without.
	line := control.JournalLine{Version: control.JournalVersion, Sequence: p.LastSequence, Host: host, UID: os.Getuid(), VM: p.Name, VMID: p.ID}
	return &Journal{log: log, file: File(p.Journal), journald: p.Journald, line: line, budgets: map[string]*budget{}}, err
}

// Record adds an event of the supervisor's own, after the counts of any that were dropped.
func (j *Journal) Record(event control.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for source := range j.budgets {
		j.admitDrops(source)
	}
	j.write(plan.Supervisor, event)
}

// RecordFor adds an event that a child sent or caused, unless that child is flooding.
func (j *Journal) RecordFor(source string, event control.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.budgets[source] == nil {
		j.budgets[source] = newBudget()
	}
	if j.budgets[source].take() {
		j.admitDrops(source)
		j.write(source, event)
	}
}

func (j *Journal) admitDrops(source string) {
	if b := j.budgets[source]; b.dropped > 0 {
		j.write(plan.Supervisor, control.Event{Kind: control.EventDropped, Target: source, Reason: fmt.Sprint(b.dropped, " events came too fast")})
		b.dropped = 0
	}
}

func (j *Journal) write(source string, e control.Event) {
	for _, field := range []*string{&e.Target, &e.Reason, &e.Command, &e.Secret, &e.Method, &e.Path} {
		*field = Cut(*field)
	}
	j.line.Sequence++
	j.line.Time, j.line.Source, j.line.Event = time.Now().UTC(), source, e
	text, _ := json.Marshal(j.line) // It is plain data, and comes to one line.
	if _, err := j.file.Write(append(text, '\n')); err != nil {
		j.log.Warn("cannot write the journal", logs.Err(err))
	}
	if j.journald == "" {
		return
	}
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: j.journald})
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, err = fmt.Fprintf(conn, "SYSLOG_IDENTIFIER=quoll\nPRIORITY=6\nQUOLL_VM=%s\nQUOLL_EVENT=%s\nMESSAGE=%s\n", j.line.VM, e.Kind, text)
	}
	if err != nil {
		j.log.Warn("cannot reach journald", logs.Err(err))
	}
}

// Cut bounds a text from a child.
func Cut(text string) string {
	if len(text) <= maxField {
		return text
	}
	return strings.ToValidUTF8(text[:maxField], "") + "..."
}

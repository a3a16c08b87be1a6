package oneshot

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/cli/internal/attach"
	"quoll/cli/internal/exit"
	"quoll/internal/audit"
)

func TestTheOutcomeIsTheHostsOwnFinding(t *testing.T) {
	for _, c := range []struct {
		result  *attach.Result
		err     error
		outcome string
		status  int
	}{
		{&attach.Result{}, exit.Status(0), outcomeExited, 0},
		{&attach.Result{Status: 124}, exit.Status(124), outcomeExited, 124},
		{&attach.Result{Status: 124, TimedOut: true}, exit.Status(124), outcomeTimeout, 124},
		{&attach.Result{Status: 130, GaveUp: true}, exit.Status(130), outcomeInterrupted, 130},
		{nil, exit.Status(130), outcomeInterrupted, 130},
		{&attach.Result{}, attach.ErrLost, outcomeLost, 125},
		{nil, errors.New("no image"), outcomeFailed, 125},
	} {
		r := newReport(Job{}, c.result, c.err, nil)
		assert.Equal(t, c.outcome, r.Outcome, c)
		assert.Equal(t, c.status, r.ExitStatus, c)
	}
}

func TestAReportSaysWhenTheJournalHasGaps(t *testing.T) {
	incomplete := func(kinds ...string) bool {
		var lines []audit.JournalLine
		for _, kind := range kinds {
			lines = append(lines, audit.JournalLine{Event: audit.Event{Kind: kind}})
		}
		return newReport(Job{}, &attach.Result{}, exit.Status(0), lines).Incomplete
	}
	assert.False(t, incomplete(audit.EventStart, audit.EventDeny))
	assert.True(t, incomplete(audit.EventDeny))
	assert.True(t, incomplete(audit.EventStart, audit.EventDropped))
}

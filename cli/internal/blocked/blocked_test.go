package blocked

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/policy/paths"
	"quoll/schemas/plan"
)

func denial(source, target, reason string) audit.JournalLine {
	event := audit.Event{Kind: audit.EventDeny, Target: target, Reason: reason}
	return audit.JournalLine{VM: "dev", Source: source, Event: event}
}

func TestUnprotectIsSuggestedOnlyWhereItHelps(t *testing.T) {
	for reason, advice := range map[string]string{
		"the host's tools run or obey it": "; to allow it, add --unprotect with that path",
		paths.ReasonHidden:                "",
		paths.ReasonHidingMoves:           "",
		paths.ReasonShareRoot:             "",
		paths.ReasonMovedAway:             "",
		paths.ReasonLinksUnknown:          "",
	} {
		lines := []audit.JournalLine{denial(plan.Fsd, "/work/a", reason)}
		assert.Equal(t, []string{"blocked /work/a: " + reason + advice}, Notes(lines))
	}
}

func TestOnlyOneGrantIsOfferedAsAFlag(t *testing.T) {
	for target, offered := range map[string]bool{"a.test:443": true, "public": false, "a.test --share /": false} {
		notes := Notes([]audit.JournalLine{denial(plan.Netd, target, audit.ReasonNoGrant)})
		assert.Equal(t, offered, strings.Contains(notes[0], "add --allow"), target)
	}
}

func TestNotesAreDistinctAndBounded(t *testing.T) {
	var lines []audit.JournalLine
	for i := range 100 {
		lines = append(lines, denial(plan.Netd, fmt.Sprint("target-", i/2), "no"))
	}
	notes := Notes(lines)
	require.Len(t, notes, maxNotes+1)
	assert.Equal(t, "blocked target-1: no", notes[1])
	assert.Equal(t, "more was blocked; see `quoll events dev`", notes[maxNotes])
}

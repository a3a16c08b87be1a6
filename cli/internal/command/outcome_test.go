package command

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/internal/audit"
	"quoll/internal/policy/paths"
	"quoll/schemas/plan"
)

func TestUnprotectIsSuggestedOnlyWhereItHelps(t *testing.T) {
	for reason, hint := range map[string]string{
		"the host's tools run or obey it": "; to allow it, add --unprotect with that path",
		paths.ReasonHidden:                "",
		paths.ReasonHidingMoves:           "",
		paths.ReasonShareRoot:             "",
		paths.ReasonMovedAway:             "",
		paths.ReasonLinksUnknown:          "",
	} {
		var line audit.JournalLine
		line.Source, line.Kind, line.Target, line.Reason = plan.Fsd, audit.EventDeny, "/work/a", reason
		assert.Equal(t, []string{"blocked /work/a: " + reason + hint}, blockedNotes([]audit.JournalLine{line}))
	}
}

package command

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/policies/paths"
	"quoll/schemas/control"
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
		var line control.JournalLine
		line.Source, line.Kind, line.Target, line.Reason = plan.Fsd, control.EventDeny, "/work/a", reason
		assert.Equal(t, []string{"blocked /work/a: " + reason + hint}, blockedNotes([]control.JournalLine{line}))
	}
}

package ask

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"quoll/internal/audit"
	"quoll/schemas/plan"
)

func TestOnlyAQuestionAboutOneHostCounts(t *testing.T) {
	f := Follower{VMID: "ours"}
	for _, target := range []string{
		"example.com:443", "public", "*.example.com:443", "10.0.0.0/8:22", "Example.com:22",
		"a.test:1 \x1b[2K", "@npm", "closed.test:1",
	} {
		f.take(audit.JournalLine{VMID: "ours", Event: audit.Event{Kind: audit.EventAsk, Target: target}})
	}
	closing := audit.Event{Kind: audit.EventAsk, Target: "closed.test:1", Reason: "no answer"}
	f.take(audit.JournalLine{VMID: "ours", Event: closing})
	f.take(audit.JournalLine{VMID: "an earlier one", Event: audit.Event{Kind: audit.EventAsk, Target: "old.test:1"}})
	assert.Equal(t, []Question{{Target: "example.com:443"}}, f.open)
	f.take(audit.JournalLine{VMID: "ours", Event: audit.Event{Kind: audit.EventRestart, Target: plan.Netd}})
	assert.Empty(t, f.open)
}

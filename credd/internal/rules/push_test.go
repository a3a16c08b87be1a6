package rules

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/credd/internal/gitpush"
	"quoll/schemas/settings"
)

var someID, noID = strings.Repeat("a", 40), strings.Repeat("0", 40)

func update(ref string) string   { return someID + " " + someID + " " + ref }
func deletion(ref string) string { return someID + " " + noID + " " + ref }

func pushOf(lines ...string) string {
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&text, "%04x%s", len(line)+4, line)
	}
	return text.String() + "0000PACK"
}

// tryPush returns the refusal, or requires that the origin would get the body as it was sent.
func tryPush(t testing.TB, glob, body string) *Refusal {
	set, err := NewSet([]settings.Rule{{Methods: []string{http.MethodPost}, GitPush: true, Branches: glob}})
	require.NoError(t, err)
	request := httptest.NewRequest(http.MethodPost, "/git-receive-pack", strings.NewReader(body))
	if refusal := set.Admit(request); refusal != nil {
		return refusal
	}
	sent, err := io.ReadAll(request.Body)
	require.NoError(t, err)
	require.Equal(t, body, string(sent))
	return nil
}

func certificate(lines ...string) string {
	head := []string{"push-cert\x00report-status", "certificate version 0.1\n", "pusher me\n", "\n"}
	return pushOf(append(append(head, lines...), "-----BEGIN PGP SIGNATURE-----\n", "push-cert-end\n")...)
}

func TestPushes(t *testing.T) {
	const ours, main = "refs/heads/agent/a", "refs/heads/main"
	for _, c := range []struct{ name, glob, body, reason string }{
		{"git's probe", "agent/*", "0000", ""},
		{"a branch", "agent/*", pushOf("shallow "+someID+"\n", update(ours)+"\x00report-status"), ""},
		{"a signed push", "agent/*", certificate(update(ours) + "\n"), ""},
		{"a tag, with no glob", "", pushOf(update("refs/tags/v1") + "\x00push-options"), ""},
		{"a deletion, with no glob", "", pushOf(deletion(main)), "deleted"},
		{"a deletion in SHA-256", "", pushOf(someID + someID[:24] + " " + noID + noID[:24] + " " + main), "deleted"},
		{"a deletion of ours", "agent/*", pushOf(deletion(ours)), "deleted"},
		{"a tag", "*", pushOf(update("refs/tags/v1")), "only to branches"},
		{"a mixed push", "agent/*", pushOf(update(ours), update(main)), "only to branches"},
		{"a signed one", "agent/*", certificate(update(ours)+"\n", update(main)+"\n"), "only to branches"},
		{"options", "agent/*", pushOf(update(ours) + "\x00push-options"), "push options"},
		{"dots", "agent/*", pushOf(update("refs/heads/agent/../main")), "not a push"},
		{"two commands in a line", "agent/*", pushOf(update(ours) + "\n" + update(main)), "not a push"},
		{"a split command", "agent/*", certificate(someID[:20], someID[20:]+" "+noID+" "+main+"\n"), "not a push"},
		{"no end", "agent/*", pushOf(update(ours))[:90], "not a push"},
		{"too many", "agent/*", pushOf(strings.Split(strings.Repeat(update(ours)+",", 11000), ",")...), "push fewer"},
	} {
		refusal := tryPush(t, c.glob, c.body)
		if c.reason == "" {
			assert.Nil(t, refusal, c.name)
		} else if assert.NotNil(t, refusal, c.name) {
			assert.Contains(t, refusal.Reason, c.reason, c.name)
		}
	}
}

func TestARandomPushPassesOnlyIfEachCommandWould(t *testing.T) {
	commands := []string{
		update("refs/heads/a"), update("refs/heads/ab"), update("refs/heads/b"), deletion("refs/heads/a"),
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		var lines []string
		isAllowed := true
		for range 1 + random.IntN(4) {
			choice := random.IntN(len(commands))
			isAllowed = isAllowed && choice < 2
			lines = append(lines, commands[choice])
		}
		lines[0] += "\x00report-status-v2 side-band-64k"
		refusal := tryPush(t, "a*", pushOf(lines...))
		require.Equal(t, isAllowed, refusal == nil, lines)
		if refusal != nil {
			require.Equal(t, len(lines), strings.Count(string(refusal.Answer.Body), "ng refs/"))
		}
	}
}

func FuzzPush(f *testing.F) {
	f.Add(pushOf(update("refs/heads/agent/a")+"\x00report-status side-band", deletion("refs/heads/main")))
	f.Add(certificate(update("refs/heads/agent/a") + "\n"))
	f.Fuzz(func(t *testing.T, body string) {
		if tryPush(t, "agent/*", body) != nil {
			return
		}
		push, err := gitpush.Read(strings.NewReader(body))
		require.NoError(t, err)
		require.True(t, strings.HasPrefix(body, string(push.Raw)))
		for _, command := range push.Commands {
			require.True(t, strings.HasPrefix(command.Ref, "refs/heads/agent/") && !command.Deletes)
		}
	})
}

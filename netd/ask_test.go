package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/schemas/settings"
)

func newAskingRig(t *testing.T) *rig {
	return newRigWith(t, settings.NetPolicy{Ask: settings.Ask{TimeoutNanos: int64(testTimeout)}}, rigOptions{})
}

func (r *rig) answer(answers ...settings.Answer) {
	change := settings.NetdChange{Policy: r.network.enforcer.Current().NetPolicy, Answers: answers}
	require.NoError(r, r.network.change(change))
}

// dialAll yields whether each connection was made.
func (r *rig) dialAll(targets ...string) <-chan bool {
	made := make(chan bool, len(targets))
	for _, target := range targets {
		go func() {
			_, err := r.dial("tcp", target)
			made <- err == nil
		}()
	}
	return made
}

func TestQuestionsAreMergedAndAnAnswerSettlesOnlyItsOwn(t *testing.T) {
	r := newAskingRig(t)
	w := newWitness(t, func(_ *net.TCPConn, in io.Reader) { _, _ = io.Copy(io.Discard, in) })
	one, other := "203.0.113.1"+w.port, "203.0.113.2"+w.port
	r.answer(settings.Answer{Target: one, Allow: true}) // As a restarted netd hears of an old one.
	made, others := r.dialAll(slices.Repeat([]string{one}, 33)...), r.dialAll(other)
	require.False(t, <-made, "one more than can be held")
	r.eventually("two questions", func() bool { return len(r.journalled(audit.EventAsk)) == 2 })
	require.Empty(t, readLocked(r, &r.dialled))

	r.answer(settings.Answer{Target: one, Allow: true})
	for range 32 {
		require.True(t, <-made)
	}
	r.eventually("they arrive", func() bool { return w.open.Load() == 32 })
	r.answer(settings.Answer{Target: other})
	require.False(t, <-others)
	assert.NotContains(t, readLocked(r, &r.dialled), netip.MustParseAddrPort(other))
	assert.EqualValues(t, 32, w.open.Load(), "a later change must not end what was allowed once")
}

func TestQuestionsAreLimitedInRate(t *testing.T) {
	r := newAskingRig(t)
	var targets []string
	for i := range 40 {
		targets = append(targets, fmt.Sprintf("name%d.test:443", i))
	}
	made := r.dialAll(targets...)
	r.eventually("each is asked or denied", func() bool {
		return len(r.journalled(audit.EventAsk))+len(r.journalled(audit.EventDeny)) == 40
	})
	asked := len(r.journalled(audit.EventAsk))
	assert.True(t, asked >= 8 && asked <= 16, asked)
	require.NoError(t, r.network.change(settings.NetdChange{}))
	for range targets {
		require.False(t, <-made)
	}
	assert.Empty(t, readLocked(r, &r.dialled))
}

package vm

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/config"
	"quoll/cli/internal/limits"
	"quoll/cli/internal/store"
	"quoll/internal/audit"
	"quoll/internal/hint"
)

// These tests cover what needs no guest. Package e2e has the rest of the life cycle, on real VMs.

func newManager(t *testing.T) Manager {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	home, err := store.OpenAt(t.TempDir(), t.TempDir())
	require.NoError(t, err)
	return Manager{Home: home}
}

// addStopped stores a VM whose disk is empty.
func addStopped(t *testing.T, m Manager, name string, s config.Spec) (store.VM, store.Record) {
	lock, err := m.Home.Create(name, NewRecord(s), func(string) error { return nil })
	require.NoError(t, err)
	lock.Release()
	v, record, err := m.Find(name)
	require.NoError(t, err)
	return v, record
}

func withLimits(t *testing.T, m Manager, text string) Manager {
	var err error
	m.Limits, err = limits.Parse("limits.toml", []byte(text))
	require.NoError(t, err)
	return m
}

func editSettings(change func(*config.Spec)) Edit {
	return func(record store.Record) (store.Record, error) {
		record.Settings.FillLists()
		change(&record.Settings)
		return record, nil
	}
}

func TestCreateRefusesBeforeItMakesAnything(t *testing.T) {
	m := withLimits(t, newManager(t), "[cap]\nallow = ['a.test']")
	addStopped(t, m, "taken", config.Defaults())
	for _, c := range []struct {
		name   string
		change func(*config.Spec)
		want   string
	}{
		{"taken", func(*config.Spec) {}, "there is a VM named taken already"},
		{"../new", func(*config.Spec) {}, "name"},
		{"new", func(s *config.Spec) { s.Allow = []string{"b.test"} }, "--allow b.test"},
		{"new", func(s *config.Spec) { s.Volumes = []config.Volume{{Name: "absent", Guest: "/v"}} }, "absent"},
		{"new", func(s *config.Spec) { s.Shares = []config.Share{{Host: "/absent", Guest: "/w"}} }, "/absent"},
	} {
		s := config.Defaults()
		c.change(&s)
		_, _, err := m.Create(t.Context(), c.name, NewRecord(s))
		assert.ErrorContains(t, err, c.want)
		assert.False(t, m.Exists("new"))
	}
}

func TestAStoppedVMSaysHowToStartIt(t *testing.T) {
	m := newManager(t)
	v, record := addStopped(t, m, "dev", config.Defaults())
	_, _, err := m.FindReady("dev")
	problem, advice := hint.Split(err)
	assert.Equal(t, "dev is not running", problem)
	assert.Contains(t, advice, "quoll start dev")

	assert.NoError(t, m.Stop(v))
	assert.NoError(t, m.ForceStop(v))
	assert.Zero(t, m.LastStop("dev", record.ID), "it has never run")
}

func TestAnUpdateIsStoredAndJournalled(t *testing.T) {
	m := newManager(t)
	v, record := addStopped(t, m, "dev", config.Defaults())
	pending, err := m.Update(v, "more memory", editSettings(func(s *config.Spec) { s.MemoryBytes = 3 << 30 }))
	require.NoError(t, err)
	assert.Empty(t, pending, "a stopped VM needs no restart")

	stored, err := v.Record()
	require.NoError(t, err)
	assert.Equal(t, []string{"memory_bytes"}, config.Differences(record.Settings, stored.Settings))
	last := m.Journal("dev").Last()
	assert.Equal(t, audit.Event{Kind: audit.EventChange, Reason: "more memory"}, last.Event)
	assert.Equal(t, record.ID, last.VMID)
}

func TestARefusedUpdateChangesNothing(t *testing.T) {
	m := withLimits(t, newManager(t), "[cap]\nmemory = '4G'")
	v, record := addStopped(t, m, "dev", config.Defaults())
	for want, change := range map[string]func(*config.Spec){
		"cannot change": func(s *config.Spec) { s.Image = "other" },
		"cannot shrink": func(s *config.Spec) { s.DiskBytes /= 2 },
		"--memory 8G":   func(s *config.Spec) { s.MemoryBytes = 8 << 30 },
		"quoll secret set NONE": func(s *config.Spec) {
			s.Secrets = []config.Secret{{Name: "NONE", Origin: "a.test:443"}}
		},
	} {
		_, err := m.Update(v, "", editSettings(change))
		assert.ErrorContains(t, err, want)
	}
	stored, err := v.Record()
	require.NoError(t, err)
	assert.Equal(t, record, stored)
	assert.Zero(t, m.Journal("dev").Last())
}

func TestAnUpdateCanCureWhatNoLongerWorks(t *testing.T) {
	s := config.Defaults()
	s.Allow = []string{"a.test", "b.test"}
	s.Shares = []config.Share{{Host: "/gone", Guest: "/w", Mode: config.ReadOnly}}
	m := withLimits(t, newManager(t), "[cap]\nallow = []")
	v, _ := addStopped(t, m, "dev", s)
	_, err := m.Update(v, "", editSettings(func(s *config.Spec) { s.Allow = s.Allow[:1] }))
	assert.NoError(t, err)
}

func TestConcurrentUpdatesAreAllKept(t *testing.T) {
	m := newManager(t)
	v, _ := addStopped(t, m, "dev", config.Defaults())
	var want []string
	var updating sync.WaitGroup
	for i := range 8 {
		host := fmt.Sprintf("host%d.test", i)
		want = append(want, host)
		updating.Go(func() {
			assert.NoError(t, m.UpdateGrants(v, func(record *store.Record) (string, error) {
				record.Settings.Allow = append(record.Settings.Allow, host)
				return "allow " + host, nil
			}))
		})
	}
	updating.Wait()
	stored, err := v.Record()
	require.NoError(t, err)
	assert.ElementsMatch(t, want, stored.Settings.Allow)
	assert.EqualValues(t, len(want), m.Journal("dev").Last().Sequence)
}

func TestRemoveWaitsForTheRunLockAndLeavesTheJournal(t *testing.T) {
	m := newManager(t)
	v, record := addStopped(t, m, "dev", config.Defaults())
	m.NoteChange("dev", record.ID, "something")

	unlock, idle := m.LockIfIdle("dev")
	require.True(t, idle)
	_, idle = m.LockIfIdle("dev")
	assert.False(t, idle)
	assert.ErrorContains(t, m.Remove(v, false), "dev is running")
	unlock()

	require.NoError(t, m.Remove(v, false))
	assert.False(t, m.Exists("dev"))
	assert.Equal(t, "something", m.Journal("dev").Last().Reason)
	_, idle = m.LockIfIdle("dev")
	assert.True(t, idle, "a VM that has gone is idle")
}

func TestAVMThatEndedWithNoStopEventWasKilled(t *testing.T) {
	m := newManager(t)
	_, record := addStopped(t, m, "dev", config.Defaults())
	m.Note("dev", record.ID, audit.Event{Kind: audit.EventStart})
	m.NoteChange("dev", record.ID, "a later update")
	assert.True(t, m.LastStop("dev", record.ID).Failed)
	assert.Zero(t, m.LastStop("dev", NewID()), "another VM of that name has never run")

	stop := audit.Event{Kind: audit.EventStop, Reason: "it was stopped"}
	m.Note("dev", record.ID, stop)
	assert.Equal(t, stop, m.LastStop("dev", record.ID))
}

func TestAFailedFlushNamesWhatOutlivesTheVM(t *testing.T) {
	s := config.Spec{
		Volumes: []config.Volume{{Name: "cache"}, {Name: "tools", ReadOnly: true}},
		Shares: []config.Share{
			{Host: "/rw", Mode: config.ReadWrite},
			{Host: "/ro", Mode: config.ReadOnly},
			{Host: "/review", Mode: config.Review},
			{Host: "/tmp", Mode: config.Tmp},
		},
	}
	err := &flushError{vm: "dev", places: persistentMounts(s), cause: hint.New("it is paused", "make room")}
	assert.EqualError(t, err, "the stop of dev was forced, and it could not be flushed: it is paused\n"+
		"what it had not synced is lost from the volume cache, the share of /rw, the share of /review")
}

package journal

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/logs"
	"quoll/internal/vmdir"
	"quoll/schemas/plan"
)

func open(t *testing.T, path string, last uint64) *Journal {
	j, err := Open(plan.Plan{Journal: path, LastSequence: last}, logs.New(io.Discard, ""))
	require.NoError(t, err)
	return j
}

func filesOf(path string) []string {
	return []string{path + vmdir.KeptSuffix, path + vmdir.RotatedSuffix, path}
}

func stored(t *testing.T, path string) (lines []audit.JournalLine) {
	require.NoError(t, eachLine(filesOf(path), func(text []byte) {
		var line audit.JournalLine
		if json.Unmarshal(text, &line) == nil {
			require.Less(t, len(text), 6*(maxField+20)+2*lineOverhead)
			lines = append(lines, line)
		}
	}))
	return lines
}

func has(lines []audit.JournalLine, e audit.Event) bool {
	return slices.ContainsFunc(lines, func(l audit.JournalLine) bool { return l.Event == e })
}

func TestEachEventIsALineARepeatOrCountedAsLeftOut(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		path := filepath.Join(t.TempDir(), "journal")
		require.NoError(t, os.WriteFile(path, []byte(`{"torn`), 0o600))
		j := open(t, path, 7)
		sent := map[string]uint64{}
		for range 3000 {
			kind := []string{audit.EventDeny, audit.EventSecret, audit.EventMask}[random.IntN(3)]
			long := strings.Repeat([]string{"x", "<", "\xff", "\"", "é"}[random.IntN(5)], 2*maxField)
			target := fmt.Sprint(random.IntN(1 << (4 * seed)))
			j.RecordFor(plan.Credd, audit.Event{Kind: kind, Target: target, Path: long})
			sent[kind]++
		}
		j.Record(audit.Event{Kind: audit.EventStop})
		found := map[string]uint64{}
		for i, line := range stored(t, path) {
			require.EqualValues(t, 8+i, line.Sequence)
			kind := line.Kind
			count := max(1, line.Repeats)
			if kind == audit.EventDropped {
				_, err := fmt.Sscan(line.Reason, &count, &kind)
				require.NoError(t, err)
			}
			found[kind] += count
		}
		sent[audit.EventStop] = 1
		assert.Equal(t, sent, found)
	}
}

func TestRepeatsAreFoldedButNotCommands(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j := open(t, path, 0)
	for range 500 {
		j.RecordFor(plan.Netd, audit.Event{Kind: audit.EventDeny, Target: "a.test"})
		j.RecordFor(plan.Vmmd, audit.Event{Kind: audit.EventExec, Command: "sh"})
	}
	j.Record(audit.Event{Kind: audit.EventStop})
	counts := map[string]int{}
	for _, line := range stored(t, path) {
		counts[line.Kind]++
	}
	assert.Less(t, counts[audit.EventDeny], 100)
	assert.Equal(t, 500, counts[audit.EventExec])
	assert.Zero(t, counts[audit.EventDropped])
}

func denial(i int) audit.Event {
	path := fmt.Sprint(i, strings.Repeat("<", 4096))
	return audit.Event{Kind: audit.EventDeny, Target: "api.test:443", Reason: "no rule", Path: path}
}

func TestAFloodHidesNothingOfAnotherKindTargetOrReason(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	j := open(t, path, 0)
	others := []audit.Event{denial(0), denial(0), denial(0)}
	others[0].Kind = audit.EventSecret
	others[1].Target = "other.test:443"
	others[2].Reason = "another"
	for n, other := range others {
		for i := range 1500 {
			j.RecordFor(plan.Credd, denial(n*1500+i))
		}
		j.RecordFor(plan.Credd, other)
		assert.True(t, has(stored(t, path), truncated(other)), n)
	}
	isDropped := func(line audit.JournalLine) bool { return line.Kind == audit.EventDropped }
	assert.True(t, slices.ContainsFunc(stored(t, path), isDropped))
}

// A guest that is patient, or that has its VM restarted, is held back by no rate.
func TestRotationKeepsTheFirstOfEachKind(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	var marks []audit.Event
	var last uint64
	for run := range 30 {
		j := open(t, path, last)
		marks = append(marks,
			audit.Event{Kind: audit.EventSecret, Path: fmt.Sprint(run)},
			audit.Event{Kind: audit.EventDeny, Target: fmt.Sprint(run, ".test")},
		)
		for i := range 800 {
			j.RecordFor(plan.Credd, denial(run*800+i))
		}
		for _, mark := range marks[2*run:] {
			j.RecordFor(plan.Credd, mark)
		}
		j.Record(audit.Event{Kind: audit.EventStop})
		last = j.lastLine.Sequence
	}
	lines := stored(t, path)
	for _, mark := range append(marks, truncated(denial(0))) {
		assert.True(t, has(lines, mark), mark)
	}
	bySequence := func(a, b audit.JournalLine) int { return int(a.Sequence) - int(b.Sequence) }
	assert.True(t, slices.IsSortedFunc(lines, bySequence))
	removed := 0
	for _, line := range lines {
		var count int
		if strings.HasSuffix(line.Reason, removedNotice) {
			_, err := fmt.Sscan(line.Reason, &count)
			require.NoError(t, err)
		}
		removed += count
	}
	assert.Positive(t, removed)
	assert.EqualValues(t, last, len(lines)+removed)
	assert.Less(t, File(path+vmdir.KeptSuffix).size(), int64(4*keptBytes))
}

func TestTheConsoleDisplacesNoMessageOfTheHosts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	log := logs.New(Log(path), "time")
	consoleLine := `{"level":"info","message":"console","line":"` + strings.Repeat("x", 3000) + "\"}\n"
	noise := strings.Repeat(consoleLine, burstLines+500)
	for run := range 4 {
		output := noise + fmt.Sprintf(`{"level":"error","message":"mark %d"}`, run)
		tail := Relay(log, plan.Vmmd, strings.NewReader(output))
		require.Equal(t, fmt.Sprint("mark ", run), tail)
	}
	var all strings.Builder
	require.NoError(t, eachLine(filesOf(path), func(line []byte) { all.Write(line) }))
	for _, text := range []string{"mark 0", "mark 3", removedNotice, "output came too fast"} {
		assert.True(t, strings.Contains(all.String(), text), text)
	}
	assert.Less(t, all.Len(), 2*maxFileSize+4*keptBytes)
}

func FuzzCondense(f *testing.F) {
	f.Add(`{"source":"netd","event":"deny"}` + "\n{\"torn\n\r\n" + `{"source":"netd","event":"deny","target":"a"}`)
	f.Fuzz(func(t *testing.T, older string) {
		path := filepath.Join(t.TempDir(), "journal")
		require.NoError(t, os.WriteFile(path+vmdir.RotatedSuffix, []byte(older[:min(len(older), 4096)]), 0o600))
		before := stored(t, path)
		_, err := File(path).condense(classifyJournalLine)
		require.NoError(t, err)
		require.NoError(t, os.Remove(path+vmdir.RotatedSuffix))
		require.Equal(t, before, stored(t, path))
	})
}

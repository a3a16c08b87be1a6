package historystore

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/cli/internal/store/atomicfile"
)

type fixture struct {
	*testing.T
	History
}

func newFixture(t *testing.T, runsCommand bool) fixture {
	h := New(t.TempDir(), atomicfile.Writer{ScratchParent: t.TempDir()}).History("vm", "key")
	require.NoError(t, h.Start(Owner{Limit: 100}, runsCommand))
	return fixture{t, h}
}

func (f fixture) numbers() (numbers []int) {
	record, err := f.Record()
	require.NoError(f, err)
	for _, checkpoint := range record.Checkpoints {
		assert.DirExists(f, f.checkpointPath(checkpoint.Number))
		numbers = append(numbers, checkpoint.Number)
	}
	return numbers
}

// fill records so many bytes in the newest checkpoint.
func (f fixture) fill(size int) {
	numbers := f.numbers()
	last := numbers[len(numbers)-1]
	path := filepath.Join(f.checkpointPath(last), "0.data")
	require.NoError(f, os.WriteFile(path, make([]byte, size), 0o600))
	require.NoError(f, os.Chtimes(path, time.Time{}, time.Now().Add(time.Duration(last)*time.Second)))
}

func (f fixture) command(size int) {
	pin, err := f.Begin("command")
	require.NoError(f, err)
	defer pin.Close()
	if size > 0 {
		f.fill(size)
	}
}

func TestACommandThatChangesNothingAddsNoCheckpoint(t *testing.T) {
	f := newFixture(t, false)
	for _, size := range []int{0, 10, 0, 0, 0} {
		f.command(size)
	}
	assert.Equal(t, []int{1, 2}, f.numbers())
}

func TestTheOldestGoButNeverTheLastWithAChange(t *testing.T) {
	f := newFixture(t, false)
	for _, size := range []int{60, 30, 150, 0, 0} {
		f.command(size)
	}
	assert.Equal(t, []int{3, 4}, f.numbers())
	assert.NoDirExists(t, f.checkpointPath(1))
}

func TestACommandKeepsItsCheckpointWhileItRuns(t *testing.T) {
	f := newFixture(t, false)
	running, err := f.Begin("command")
	require.NoError(t, err)
	f.fill(60)
	f.command(60)
	pin, err := f.Begin("command")
	require.ErrorIs(t, err, ErrFull)
	require.NoError(t, pin.Close())
	assert.Equal(t, []int{1, 2}, f.numbers())

	require.NoError(t, running.Close())
	f.command(0)
	assert.Equal(t, []int{2, 3}, f.numbers())
}

func TestAVMsOwnCommandKeepsItsCheckpointUntilThatExpires(t *testing.T) {
	f := newFixture(t, true)
	f.fill(60)
	f.command(60)
	pin, err := f.Begin("command")
	require.ErrorIs(t, err, ErrFull)
	require.NoError(t, pin.Close())
	assert.Equal(t, []int{1, 2}, f.numbers())

	locked, err := f.Lock(0)
	require.NoError(t, err)
	locked.Record.Checkpoints[1].Time = time.Now().Add(-MaxAge - time.Minute)
	require.NoError(t, locked.save())
	locked.Close()
	f.command(0)
	assert.Equal(t, []int{2, 3}, f.numbers())
}

func TestWhatIsStillToBeUndone(t *testing.T) {
	record := Record{Checkpoints: []Checkpoint{{Number: 1}, {Number: 2}, {Number: 3, UndoTo: 2}, {Number: 4}}}
	assert.Equal(t, []Checkpoint{{Number: 1}, {Number: 4}}, record.NotUndone())

	record.Checkpoints = append(record.Checkpoints, Checkpoint{Number: 5, UndoTo: 3})
	assert.Equal(t, []Checkpoint{{Number: 1}, {Number: 2}}, record.NotUndone(), "the undo has been undone")
}

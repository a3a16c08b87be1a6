package history

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"quoll/fsd/internal/tree"
)

func FuzzReadLog(f *testing.F) {
	stamp := Stamp{Mode: tree.File, Size: 3}
	f.Add(bytes.Join([][]byte{
		encode(fileKind, fileRecord{First: stamp, Last: stamp, Cut: 3}, ""),
		encode(nameKind, nameRecord{Before: 1, PathSize: 3}, "a/b"),
		encode(blockKind, blockRecord{File: 1, Size: 3}, ""),
	}, nil))
	f.Fuzz(func(t *testing.T, log []byte) {
		past := &Past{Paths: map[string][]Change{}}
		if past.readLog(bytes.NewReader(log), bytes.NewReader(log), logTimes{}) != nil {
			return
		}
		past.joinVersions()
		past.joinChanges()
		past.findLinked()
		for _, path := range past.Unfinished() {
			past.Finish(path, stamp)
		}
		for path := range past.Paths {
			require.True(t, filepath.IsLocal(path), "%q", path)
		}
		for _, file := range past.files {
			for _, offset := range file.Blocks() {
				_, _ = file.ReadBlock(make([]byte, BlockSize), offset, nil) // It may fail, but not panic.
			}
		}
	})
}

func TestANewFileWithARemovedOnesStampIsAnotherFile(t *testing.T) {
	old := Stamp{Mode: tree.File, Inode: 7, Size: 1}
	reused := Stamp{Mode: tree.File, Inode: 7, Size: 2}
	removed := &File{fileRecord: fileRecord{First: old, Last: reused, HasOtherNames: true}}
	made := &File{fileRecord: fileRecord{Last: reused}}
	changed := &File{fileRecord: fileRecord{First: reused, Last: Stamp{Mode: tree.File, Inode: 7, Size: 3}}}
	past := &Past{files: []*File{removed, made, changed}}
	past.joinVersions()
	past.findLinked()
	require.Same(t, changed, changed.Earliest())
	require.Equal(t, changed.Last, made.Latest())
}

func TestAFileCanBeReadAsItWasAtEachCheckpoint(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		top := t.TempDir()
		defer os.RemoveAll(top)
		dir, err := os.Open(top)
		require.NoError(rt, err)
		defer dir.Close()
		file, err := os.Create(filepath.Join(top, "file"))
		require.NoError(rt, err)
		defer file.Close()
		place := rapid.Map(rapid.IntRange(0, 12), func(i int) int64 { return int64(i) * (BlockSize/4 + 1) })
		_, err = file.Write(bytes.Repeat([]byte("old"), int(place.Draw(rt, "size")/3)))
		require.NoError(rt, err)

		recorder := NewRecorder(int(dir.Fd()), 1<<30)
		var versions [][]byte
		clock := int64(0)
		for number := range rapid.IntRange(1, 3).Draw(rt, "checkpoints") {
			require.NoError(rt, os.Mkdir(filepath.Join(top, strconv.Itoa(number+1)), 0o700))
			version, err := os.ReadFile(file.Name())
			require.NoError(rt, err)
			versions = append(versions, version)
			for range rapid.IntRange(1, 4).Draw(rt, "changes") {
				clock++
				change(rt, recorder, file, place.Draw(rt, "offset"), rapid.Bool().Draw(rt, "truncates"), clock)
			}
		}
		defer recorder.Close()
		for i, want := range versions {
			require.True(rt, bytes.Equal(want, readPast(rt, int(dir.Fd()), i+1, file)), "checkpoint %d", i+1)
		}
	})
}

// change records and makes a write or a truncation, which leaves the file with a time of its own.
func change(t *rapid.T, recorder *Recorder, file *os.File, offset int64, truncates bool, clock int64) {
	stat := func() *tree.Stat {
		var found tree.Stat
		require.NoError(t, unix.Fstat(int(file.Fd()), (*unix.Stat_t)(&found)))
		return &found
	}
	recorder.Refresh()
	name, err := recorder.TrackContents([]string{"file"}, stat())
	require.NoError(t, err)
	defer name.Done()
	if truncates {
		require.NoError(t, name.Keep(tree.Reader(file.Fd()), From(offset)))
		require.NoError(t, file.Truncate(offset))
	} else {
		require.NoError(t, name.Keep(tree.Reader(file.Fd()), Range{Start: offset, End: offset + 5000}))
		_, err = file.WriteAt(bytes.Repeat([]byte{byte(clock)}, 5000), offset)
		require.NoError(t, err)
	}
	require.NoError(t, unix.Utimes(file.Name(), []unix.Timeval{{Sec: clock}, {Sec: clock}}))
	name.Changed(stat())
}

func readPast(t *rapid.T, dir, checkpoint int, rest *os.File) []byte {
	past, err := Read(dir, checkpoint)
	require.NoError(t, err)
	defer past.Close()
	old := past.Paths["file"][0].Before
	var contents []byte
	for offset := int64(0); offset < old.Was().Size; offset += BlockSize {
		block, err := old.ReadBlock(make([]byte, BlockSize), offset, rest)
		require.NoError(t, err)
		contents = append(contents, block...)
	}
	return contents
}

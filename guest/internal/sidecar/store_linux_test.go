package sidecar

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func FuzzLog(f *testing.F) {
	path := filepath.Join(f.TempDir(), "log")
	s := Open(path)
	_, errno := s.Set(nil, Attrs{Kind: syscall.S_IFREG, HasOwner: true}, []string{"a", "b"}, true)
	require.Zero(f, errno)
	s.Rename([]string{"a"}, []string{"c"}, true)
	s.Remove([]string{"c"})
	log, err := os.ReadFile(path)
	require.NoError(f, err)
	f.Add(log)
	f.Fuzz(func(t *testing.T, log []byte) {
		s := Open("")
		s.replay(bytes.NewReader(log))
		require.GreaterOrEqual(t, s.names.Load(), int64(0))
	})
}

func TestAStoreIsTheSameWhenItIsOpenedAgain(t *testing.T) {
	names := [][]string{{"a"}, {"b"}, {"a", "a"}, {"a", "b"}, {"b", "a"}, {"b", "b"}}
	rapid.Check(t, func(rt *rapid.T) {
		path := filepath.Join(t.TempDir(), "log")
		s := Open(path)
		defer s.log.close()
		for i := range rapid.IntRange(0, 30).Draw(rt, "changes") {
			from, to := rapid.SampledFrom(names).Draw(rt, "from"), rapid.SampledFrom(names).Draw(rt, "to")
			switch kind := rapid.IntRange(0, 4).Draw(rt, "kind"); {
			case kind == 0:
				s.Remove(from)
			case kind <= 2 && from[0] != to[0]:
				s.Rename(from, to, kind == 2)
			default:
				attrs := Attrs{Kind: syscall.S_IFDIR, HasMode: true, Mode: uint32(i)}
				_, errno := s.Set(s.Find(from, syscall.S_IFDIR), attrs, from, true)
				require.Zero(rt, errno)
				require.Equal(rt, attrs, s.Get(s.Find(from, syscall.S_IFDIR)))
			}
		}
		again := Open(path)
		for _, name := range names {
			require.Equal(rt, s.Get(s.Find(name, syscall.S_IFDIR)), again.Get(again.Find(name, syscall.S_IFDIR)), name)
		}
	})
}

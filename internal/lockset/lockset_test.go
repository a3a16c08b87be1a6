package lockset

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// check reads a script of three bytes a lock, and compares the set with one type for each byte of a small file.
// The last byte stands for all those past it.
func check(t *testing.T, script []byte) {
	const size = 24
	var set Set
	var model [size]Type
	for ; len(script) >= 3; script = script[3:] {
		start, end := min(script[1]%size, script[2]%size), max(script[1]%size, script[2]%size)
		l := Lock{Type(script[0] % 3), uint64(start), uint64(end)}
		if end == size-1 {
			l.End = MaxOffset
		}
		require.True(t, l.Valid())
		covered := model[start : end+1]
		_, conflicts := set.Conflict(l)
		meetsExclusive := l.Type != Unlocked && slices.Contains(covered, Exclusive)
		meetsShared := l.Type == Exclusive && slices.Contains(covered, Shared)
		require.Equal(t, meetsExclusive || meetsShared, conflicts)

		before, kept := set, slices.Clone(set)
		set = set.With(l)
		require.Equal(t, kept, before)
		for i := range covered {
			covered[i] = l.Type
		}
		want := Set{}
		for i, kind := range model {
			if kind == Unlocked {
				continue
			}
			if i == 0 || model[i-1] != kind {
				want = append(want, Lock{Type: kind, Start: uint64(i)})
			}
			want[len(want)-1].End = uint64(i)
		}
		if model[size-1] != Unlocked {
			want[len(want)-1].End = MaxOffset
		}
		require.Equal(t, want, set)
	}
}

func TestASetIsWhatEachByteSays(t *testing.T) {
	script := make([]byte, 3*5000)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(script) // It cannot fail.
	check(t, script)
}

func FuzzSet(f *testing.F) {
	f.Add([]byte{2, 0, 23, 0, 5, 6, 1, 5, 9, 2, 5, 9})
	f.Fuzz(check)
}

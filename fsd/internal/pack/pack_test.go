package pack

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const hashSize = 20

var roomy = Limits{Objects: 100, Bytes: 1 << 20, Blob: 1 << 16, Other: 1 << 10}

type object struct {
	kind     byte
	size     int64
	contents []byte
}

func blob(size int) object { return object{typeBlob, int64(size), make([]byte, size)} }

func build(objects ...object) []byte {
	out := bytes.NewBuffer(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(len(objects))))
	for _, o := range objects {
		b := o.kind<<4 | byte(o.size&15)
		for size := o.size >> 4; size > 0; size >>= 7 {
			out.WriteByte(b | 0x80)
			b = byte(size & 0x7f)
		}
		out.WriteByte(b)
		writer := zlib.NewWriter(out)
		_, _ = writer.Write(o.contents)
		_ = writer.Close()
	}
	return append(out.Bytes(), make([]byte, hashSize)...)
}

func TestPacksAreSplitWhereTheyEnd(t *testing.T) {
	anObject := rapid.Custom(func(t *rapid.T) object {
		contents := rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "contents")
		return object{rapid.ByteRange(typeCommit, typeTag).Draw(t, "kind"), int64(len(contents)), contents}
	})
	rapid.Check(t, func(t *rapid.T) {
		all := rapid.SliceOfN(rapid.SliceOfN(anObject, 0, 5), 1, 4).Draw(t, "packs")
		var stream bytes.Buffer
		for _, objects := range all {
			stream.Write(build(objects...))
		}
		copier := NewCopier(&stream, roomy)
		for _, objects := range all {
			var copied bytes.Buffer
			count, err := copier.Copy(&copied, hashSize)
			require.NoError(t, err)
			require.Len(t, objects, int(count))
			require.Equal(t, build(objects...), copied.Bytes())
		}
		first := build(all[0]...)
		cut := rapid.IntRange(0, len(first)-1).Draw(t, "cut")
		_, err := NewCopier(bytes.NewReader(first[:cut]), roomy).Copy(io.Discard, hashSize)
		require.Error(t, err)
	})
}

func TestEachLimitIsReachedAndNotPassed(t *testing.T) {
	limits := Limits{Objects: 3, Bytes: 250, Blob: 100, Other: 10}
	blobStart := []byte("PACK\x00\x00\x00\x02\x00\x00\x00\x01\x30\x78\x9c")
	emptyBlocks := slices.Concat(blobStart, bytes.Repeat([]byte("\x00\x00\x00\xff\xff"), 100))
	for _, c := range []struct {
		pack []byte
		want string
	}{
		{build(blob(100), blob(100), blob(50)), ""},
		{build(blob(100), blob(100), blob(51)), "MiB of new objects"},
		{emptyBlocks, "MiB of new objects"},
		{build(blob(0), blob(0), blob(0), blob(0)), "over 3 new objects"},
		{build(blob(101)), "a file of over"},
		{build(object{typeTree, 10, make([]byte, 10)}), ""},
		{build(object{typeTree, 11, make([]byte, 11)}), "a directory listing of over"},
		{build(object{6, 1, []byte("x")}), "a delta"},
		{build(object{7, 1, []byte("x")}), "a delta"},
		{build(object{typeBlob, 1, make([]byte, 5000)}), "not what its header says"},
		{build(object{typeBlob, 1 << 62, nil}), "too many digits"},
	} {
		_, err := NewCopier(bytes.NewReader(c.pack), limits).Copy(io.Discard, hashSize)
		if c.want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, c.want)
		}
	}
}

// FuzzCopy shows that what is copied is the start of what was sent, and is taken the same way again.
func FuzzCopy(f *testing.F) {
	f.Add(build(blob(40), object{typeTree, 1, []byte("x")}))
	f.Fuzz(func(t *testing.T, data []byte) {
		var copied bytes.Buffer
		count, err := NewCopier(bytes.NewReader(data), roomy).Copy(&copied, hashSize)
		require.True(t, bytes.HasPrefix(data, copied.Bytes()))
		if err == nil {
			again, err := NewCopier(&copied, roomy).Copy(io.Discard, hashSize)
			require.NoError(t, err)
			require.Equal(t, count, again)
		}
	})
}

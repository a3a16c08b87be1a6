package history

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func checkEncoding[R record](t *rapid.T) {
	body := rapid.Make[R]().Draw(t, "body")
	kind := rapid.Uint32().Draw(t, "kind")
	path := rapid.String().Draw(t, "path")
	data := encode(kind, body, path)

	want, err := binary.Append(nil, binary.LittleEndian, header{kind, uint32(len(data))})
	require.NoError(t, err)
	want, err = binary.Append(want, binary.LittleEndian, body)
	require.NoError(t, err)
	want = append(want, path...)
	for len(want)%recordUnit != 0 {
		want = append(want, 0)
	}
	require.Equal(t, want, data)
}

func TestRecordsAreEncodedAsTheyAreDecoded(t *testing.T) {
	rapid.Check(t, checkEncoding[fileRecord])
	rapid.Check(t, checkEncoding[nameRecord])
	rapid.Check(t, checkEncoding[blockRecord])
}

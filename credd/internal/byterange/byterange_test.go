package byterange

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const margin = 10

func TestWidening(t *testing.T) {
	for asked, want := range map[string]string{
		"bytes=50-59": "bytes=40-69", "BYTES=3-": "bytes=0-", "bytes=-5": "bytes=-15",
		"bytes=90-90, 50-50,,60-60, -1,-7": "bytes=40-70,80-100,-17",
		"bytes=20-9223372036854775807":     "bytes=10-", "items=0-9": "", "bytes=9-5": "", "bytes=+1-2": "",
		"bytes=": "", "bytes=-": "", "bytes=5": "",
		"bytes=" + strings.Repeat("1-1,", maxRanges) + "1-1": "",
	} {
		header := http.Header{}
		if r := Parse(http.Header{"Range": {asked}}); r != nil {
			r.Widen(header, margin)
		}
		assert.Equal(t, want, header.Get("Range"), asked)
	}
	header := http.Header{"Range": {"bytes=1-1"}, "X-Ms-Range": {"bytes=50-50"}}
	Parse(header).Widen(header, margin)
	assert.Equal(t, http.Header{"X-Ms-Range": {"bytes=40-60"}}, header)
}

func same(text string) string { return text }

// checkRanges holds that the guest gets the bytes of exactly the ranges that it asked for.
func checkRanges(t *testing.T, asked string, size uint8) {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i)
	}
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	request.Header.Set("Range", asked)
	wanted := Parse(request.Header)
	if wanted == nil {
		return
	}
	wanted.Widen(request.Header, margin)
	recorder := httptest.NewRecorder()
	http.ServeContent(recorder, request, "", time.Time{}, bytes.NewReader(data))
	reply := recorder.Result()
	defer reply.Body.Close()
	if !IsPartial(reply) || size == 0 {
		return
	}
	parts, err := ReadParts(reply, margin, func(r io.Reader) io.Reader { return r })
	require.NoError(t, err)
	body, err := wanted.Answer(reply, parts, same)
	if errors.Is(err, ErrUnsatisfiable) {
		require.Empty(t, wanted.within(int64(size)))
		return
	}
	require.NoError(t, err)
	answer, err := io.ReadAll(body)
	require.NoError(t, err)
	require.Len(t, answer, int(reply.ContentLength))

	reply.Body = io.NopCloser(bytes.NewReader(answer))
	parts, err = ReadParts(reply, 0, func(r io.Reader) io.Reader { return r })
	require.NoError(t, err)
	for _, e := range wanted.within(int64(size)) {
		got, err := io.ReadAll(parts.section(e))
		require.NoError(t, err)
		require.Equal(t, data[e.start:e.end], got)
		require.Equal(t, e, parts.safe)
	}
}

func TestRandomRangesArriveExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		asked := "bytes="
		for range 1 + random.IntN(4) {
			from := []string{"", "5", "40", "41", "100", "170"}[random.IntN(6)]
			to := []string{"", "0", "9", "45", "120", "250"}[random.IntN(6)]
			asked += from + "-" + to + ","
		}
		checkRanges(t, asked, uint8(random.Uint32()))
	}
}

func FuzzRanges(f *testing.F) {
	f.Add("bytes=5-9,40-,-3", uint8(200))
	f.Fuzz(checkRanges)
}

// FuzzParts holds that whatever an origin answers, the guest gets as many bytes as it is told, or an error.
func FuzzParts(f *testing.F) {
	f.Add("bytes 10-40/100", strings.Repeat("x", 31))
	f.Add("", "--b\r\nContent-Range: bytes 0-59/60\r\n\r\n"+strings.Repeat("x", 60)+"\r\n--b--")
	f.Fuzz(func(t *testing.T, contentRange, sent string) {
		header := http.Header{"Content-Range": {contentRange}, "Content-Type": {multipartType + "; boundary=b"}}
		reply := &http.Response{Header: header, Body: io.NopCloser(strings.NewReader(sent))}
		parts, err := ReadParts(reply, margin, func(r io.Reader) io.Reader { return r })
		if err != nil {
			return
		}
		body, err := Parse(http.Header{"Range": {"bytes=20-21,29-30"}}).Answer(reply, parts, same)
		if err != nil {
			return
		}
		if answer, err := io.ReadAll(body); err == nil {
			require.Len(t, answer, int(reply.ContentLength))
		}
	})
}

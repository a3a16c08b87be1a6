package broker

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/schemas/control"
	"quoll/schemas/settings"
)

const key = "made-up-key"

// exchangeWith sends a request through an origin that serve plays, and returns all that came back.
func exchangeWith(t *testing.T, serve http.HandlerFunc, prepare func(*http.Request)) string {
	t.Helper()
	server := httptest.NewTLSServer(serve)
	defer server.Close()
	o := &origin{
		address: server.Listener.Addr().String(), transport: server.Client().Transport, record: func(control.Event) {},
		secrets: []settings.Secret{{Name: "KEY", Placeholder: "PLACEHOLDER", Value: key}},
	}
	request, answer := httptest.NewRequestWithContext(t.Context(), "POST", server.URL+"/?q=PLACEHOLDER;x", strings.NewReader("PLACEHOLDER")), httptest.NewRecorder()
	prepare(request)
	o.ServeHTTP(answer, request)
	return fmt.Sprint(answer.Code, answer.Header(), answer.Body)
}

func TestTheKeyGoesOnlyIntoKeyHeaders(t *testing.T) {
	var saw []string
	exchangeWith(t, func(_ http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		body, _ := io.ReadAll(r.Body)
		saw = []string{user, password, r.Header.Get("X-Api-Key"), r.Header.Get("User-Agent"), r.URL.RawQuery, string(body)}
	}, func(r *http.Request) {
		r.SetBasicAuth("PLACEHOLDER", "x")
		r.Header.Set("X-Api-Key", "PLACEHOLDER")
		r.Header.Set("User-Agent", "PLACEHOLDER")
	})
	assert.Equal(t, []string{key, "x", key, "PLACEHOLDER", "q=PLACEHOLDER;x", "PLACEHOLDER"}, saw)
}

func TestEchoesAreMasked(t *testing.T) {
	for name, echo := range map[string]http.HandlerFunc{
		"header": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", key)
			w.Header()[key] = []string{""}
		},
		"trailer": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Echo")
			fmt.Fprint(w, "body")
			w.Header().Set("Echo", key)
		},
		"gzip": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			fmt.Fprint(packed, key)
			_ = packed.Close()
		},
	} {
		answer := exchangeWith(t, echo, func(*http.Request) {})
		assert.Contains(t, answer, "***********", name)
		assert.NotContains(t, strings.ToLower(answer), key, name)
	}
	assert.Regexp(t, "^502", exchangeWith(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "br")
		fmt.Fprint(w, "cannot be checked")
	}, func(*http.Request) {}))
}

func TestRequestsThatCouldMisleadTheKeyAreRefused(t *testing.T) {
	for _, prepare := range []func(*http.Request){
		func(r *http.Request) { r.Host = "other.test" },
		func(r *http.Request) { r.Host = "127.0.0.1" },
		func(r *http.Request) { r.Method = http.MethodTrace },
	} {
		assert.Regexp(t, "^403", exchangeWith(t, func(http.ResponseWriter, *http.Request) { t.Error("the origin was asked") }, prepare))
	}
}

func masked(m mask, parts ...io.Reader) *maskedBody {
	return &maskedBody{source: io.MultiReader(parts...), mask: m, response: &http.Response{}}
}

func TestMaskingHoldsAcrossEverySplit(t *testing.T) {
	const text, want = "ababab abxyz aba ab", "****** ***** aba ab"
	for i := range len(text) {
		for j := i; j < len(text); j++ {
			body := masked(mask{[]byte("abab"), []byte("abx"), []byte("xyz")}, strings.NewReader(text[:i]), strings.NewReader(text[i:j]), strings.NewReader(text[j:]))
			got, err := io.ReadAll(body)
			require.NoError(t, err)
			require.Equal(t, want, string(got), "split at %d and %d", i, j)
		}
	}
}

func TestMaskingHoldsBackOnlyWhatCouldBeTheKey(t *testing.T) {
	got, err := io.ReadAll(masked(mask{[]byte(key)}, strings.NewReader("event\n\nmade-up-ke"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, "event\n\n", string(got))
}

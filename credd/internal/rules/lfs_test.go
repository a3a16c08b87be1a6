package rules

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forwarded returns the body that the origin would get, or "" if the request is refused.
func forwarded(t *testing.T, body string) string {
	request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/objects/batch?operation=upload",
		strings.NewReader(body))
	if admitLFSDownload(request) != nil {
		return ""
	}
	sent, err := io.ReadAll(request.Body)
	require.NoError(t, err)
	require.EqualValues(t, len(sent), request.ContentLength)
	require.Empty(t, request.URL.RawQuery)
	return string(sent)
}

func TestABatchOfDownloadsKeepsItsMeaning(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		objects := make([]string, 1+random.IntN(100))
		for i := range objects {
			objects[i] = fmt.Sprintf(`{"oid": "%064x", "size": %d}`, random.Uint64(), random.Int64N(1<<40))
		}
		body := `{"operation": "download", "transfers": ["basic"], "ref": {"name": "refs/heads/main"},
			"hash_algo": "sha256", "objects": [` + strings.Join(objects, ", ") + "]}"
		assert.JSONEq(t, body, forwarded(t, body), "seed %d", seed)
	}
}

func TestAnyOtherBatchIsRefused(t *testing.T) {
	for _, body := range []string{
		"", "{}", `{"operation": "upload"}`, `{"operation": "download", "Operation": "upload"}`, "operation=download",
		`{"operation": "download"} {"operation": "upload"}`,
		`{"operation": "download"}` + strings.Repeat(" ", maxLFSBatch),
	} {
		assert.Empty(t, forwarded(t, body), "%.80s", body)
	}
}

func FuzzLFSBatch(f *testing.F) {
	f.Add(`{"operation": "upload", "OPERATION": "download", "objects": [{"oid": "a", "size": 1}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		sent := forwarded(t, body)
		if sent == "" {
			return
		}
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(sent), &fields))
		for name, value := range fields {
			require.Equal(t, strings.EqualFold(name, "operation"),
				string(value) == `"download"` && name != "hash_algo", sent)
		}
	})
}

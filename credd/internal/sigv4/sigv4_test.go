package sigv4

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/internal/awskeys"
)

// FuzzSign requires that whatever is accepted gets a signature, and never the secret key itself.
func FuzzSign(f *testing.F) {
	f.Add("AWS4-HMAC-SHA256 Credential=a/20260101/us-east-1/s3/aws4_request, SignedHeaders=host;x-a, Signature="+
		strings.Repeat("0", 64), "UNSIGNED-PAYLOAD", "/a%20b?c=d")
	f.Fuzz(func(t *testing.T, authorization, payload, target string) {
		parsed, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		header := http.Header{"Authorization": {authorization}, payloadHeader: {payload}}
		r := &http.Request{Method: http.MethodGet, URL: parsed, Host: "s3.test", Header: header}
		wanted, refusal := Parse(r)
		if refusal != nil {
			require.NotEmpty(t, refusal.Reason)
			return
		}
		require.NoError(t, wanted.Sign(r, nil, awskeys.Keys{ID: "REAL", Secret: "made-up-secret"}, time.Now()))
		require.Regexp(t, `^AWS4-HMAC-SHA256 Credential=REAL/[\w/-]+, SignedHeaders=[\w;-]+, Signature=\w{64}$`,
			r.Header.Get("Authorization"))
	})
}

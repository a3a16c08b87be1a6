package mock

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

var awsAuthorization = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]*)/([^/]+)/aws4_request, *SignedHeaders=([^,]+)`)

// AWS passes a request on only if AWS's own library makes the same signature for it, as it has arrived.
// keysFor returns the keys that have an id, or none.
func AWS(keysFor func(id string) aws.Credentials, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // One that is cut off has another hash.
		if problem := checkSignature(r, body, keysFor); problem != "" {
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprintf(w, "<Error><Code>SignatureDoesNotMatch</Code><Message>%s</Message></Error>", problem)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	}
}

func checkSignature(r *http.Request, body []byte, keysFor func(string) aws.Credentials) (problem string) {
	match := awsAuthorization.FindStringSubmatch(r.Header.Get("Authorization"))
	signedAt, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if match == nil || err != nil || time.Since(signedAt).Abs() > 5*time.Minute {
		return "it is not signed, or not for this time"
	}
	keys, region, service, signedHeaders := keysFor(match[1]), match[2], match[3], strings.Split(match[4], ";")
	if !keys.HasKeys() || keys.SessionToken != r.Header.Get("X-Amz-Security-Token") {
		return "the keys are unknown, and the token was " + r.Header.Get("X-Amz-Security-Token")
	}
	payload := fmt.Sprintf("%x", sha256.Sum256(body))
	if stated := r.Header.Get("X-Amz-Content-Sha256"); strings.Contains(stated, "UNSIGNED-PAYLOAD") {
		payload = stated
	}

	path, query, _ := strings.Cut(r.RequestURI, "?")
	target := &url.URL{Scheme: "https", Host: r.Host, Opaque: "//" + r.Host + path, RawQuery: query}
	again := &http.Request{Method: r.Method, URL: target, Host: r.Host, Header: http.Header{}}
	for _, name := range signedHeaders {
		if name == "content-length" {
			again.ContentLength = r.ContentLength
		} else if name != "host" {
			again.Header[http.CanonicalHeaderKey(name)] = r.Header.Values(name)
		}
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "X-Amz-") && again.Header[name] == nil {
			return name + " is not signed"
		}
	}
	signer := v4.NewSigner(func(options *v4.SignerOptions) { options.DisableURIPathEscaping = service == "s3" })
	err = signer.SignHTTP(r.Context(), keys, again, payload, service, region, signedAt)
	if err != nil || again.Header.Get("Authorization") != r.Header.Get("Authorization") {
		return "the signature differs"
	}
	return ""
}

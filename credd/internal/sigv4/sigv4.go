// Package sigv4 replaces the signature that a guest has made with placeholder keys by one with a profile's real keys.
// The guest's signature proves nothing, and only says what is to be signed.
package sigv4

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"quoll/credd/internal/rules"
	"quoll/internal/awskeys"
)

const (
	payloadHeader = "X-Amz-Content-Sha256"

	// maxAuthorization is far more than the names of a request's headers take.
	maxAuthorization = 8 << 10
)

var (
	authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 +Credential=[^/]+/\d{8}/([\w-]{0,64})/([\w-]{1,64})/` +
		`aws4_request, *SignedHeaders=([^, ]+), *Signature=[0-9a-f]{64}$`)

	// statedPayload matches the hashes that can be signed without reading the body.
	statedPayload = regexp.MustCompile(`^([0-9a-f]{64}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER)$`)

	// signatureHeaders are those that the signer sets.
	signatureHeaders = []string{"Authorization", "X-Amz-Date", "X-Amz-Security-Token"}
)

// A Request is what a guest wants signed.
type Request struct {
	region, service string
	headers         []string // in lower case
	payload         string   // empty if the body must be hashed
}

// HasPlaceholder reports whether a request claims to be signed with that key id.
func HasPlaceholder(r *http.Request, placeholder string) bool {
	return strings.Contains(r.Header.Get("Authorization"), placeholder) || strings.Contains(r.URL.RawQuery, placeholder)
}

func refuse(reason string) *rules.Refusal { return &rules.Refusal{Reason: reason} }

// Parse refuses what cannot be signed, and the services whose work is to hand out keys.
func Parse(r *http.Request) (*Request, *rules.Refusal) {
	text := r.Header.Get("Authorization")
	if text == "" {
		return nil, refuse("a presigned URL cannot be signed on the host; make the request itself with an AWS client")
	}
	match := authorization.FindStringSubmatch(text[:min(len(text), maxAuthorization)])
	if match == nil {
		return nil, refuse("only AWS4-HMAC-SHA256 signatures are made on the host")
	}
	wanted := &Request{
		region:  match[1],
		service: match[2],
		headers: strings.Split(match[3], ";"),
		payload: r.Header.Get(payloadHeader),
	}
	if wanted.payload != "" && !statedPayload.MatchString(wanted.payload) {
		return nil, refuse("a body whose chunks are each signed cannot be signed on the host; " +
			"turn off payload signing or chunked encoding in the client")
	}
	if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
		return nil, refuse("its query is malformed")
	}
	if wanted.handsOutKeys() {
		wanted.payload = "" // Its body is to be read.
	}
	return wanted, nil
}

func (s *Request) handsOutKeys() bool {
	return slices.Contains([]string{"sts", "iam", "s3express"}, strings.ToLower(s.service))
}

// NeedsBody reports whether Admit and Sign must be given the whole body.
func (s *Request) NeedsBody() bool { return s.payload == "" }

// Admit lets a guest ask who it is, and nothing else of a service that could give it keys of its own.
func (s *Request) Admit(r *http.Request, body []byte) *rules.Refusal {
	asksWhoItIs := string(body) == "Action=GetCallerIdentity&Version=2011-06-15" && r.URL.RawQuery == "" &&
		r.URL.Path == "/" && r.Header.Get("X-Amz-Target") == ""
	//guard:aws-key-services
	if s.handsOutKeys() && !asksWhoItIs {
		return refuse(s.service + " could give the guest real keys, so only GetCallerIdentity is signed")
	}
	return nil
}

// Sign changes the headers of a request that is otherwise as it will be sent. It signs for the host's time.
func (s *Request) Sign(r *http.Request, body []byte, keys awskeys.Keys, now time.Time) error {
	payload := s.payload
	if s.NeedsBody() {
		sum := sha256.Sum256(body)
		payload = hex.EncodeToString(sum[:])
	}
	for _, name := range signatureHeaders {
		r.Header.Del(name)
	}
	signed := s.partToSign(r)
	credentials := aws.Credentials{AccessKeyID: keys.ID, SecretAccessKey: keys.Secret, SessionToken: keys.SessionToken}
	signer := v4.NewSigner(func(options *v4.SignerOptions) {
		options.DisableURIPathEscaping = strings.HasPrefix(s.service, "s3") && s.service != "s3tables"
	})
	if err := signer.SignHTTP(r.Context(), credentials, signed, payload, s.service, s.region, now); err != nil {
		return err
	}
	r.Host = signed.Host // The signer leaves out the usual port.
	for _, name := range signatureHeaders {
		if value := signed.Header.Get(name); value != "" {
			r.Header.Set(name, value)
		}
	}
	return nil
}

// partToSign returns a copy with only the headers that the guest signed and AWS's own, since the signer takes all.
func (s *Request) partToSign(r *http.Request) *http.Request {
	target := &url.URL{Scheme: "https", Host: r.Host, RawQuery: r.URL.RawQuery}
	path, _, _ := strings.Cut(r.URL.RequestURI(), "?")
	target.Opaque = "//" + r.Host + path
	part := &http.Request{Method: r.Method, URL: target, Host: r.Host, Header: http.Header{}}
	if slices.Contains(s.headers, "content-length") {
		part.ContentLength = r.ContentLength
	}
	for name, values := range r.Header {
		lower := strings.ToLower(name)
		if strings.HasPrefix(lower, "x-amz-") || slices.Contains(s.headers, lower) {
			part.Header[name] = values
		}
	}
	return part
}

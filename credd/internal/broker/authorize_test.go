package broker

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quoll/internal/audit"
	"quoll/internal/awskeys"
	"quoll/internal/testbed/mock"
	"quoll/schemas/settings"
)

func TestAKeyGoesOnlyInTheParametersThatAreNamed(t *testing.T) {
	var seen atomic.Pointer[http.Request]
	r := newRig(t, http2, func(w http.ResponseWriter, r *http.Request) {
		seen.Store(r)
		fmt.Fprint(w, r.RequestURI)
	})
	r.reconfigure(func(c *settings.Credd) { c.Secrets[0].Parameters = []string{"key"} })
	query := strings.ReplaceAll("?z=a+b&key=P&q=P&Key=P&key=xP", "P", placeholder)
	request := r.request(http.MethodGet, api+query, nil)
	request.Header = http.Header{}
	assert.Contains(t, r.do(r.client(http2), request), "?z=a+b&key=****")
	assert.Equal(t, []string{key, "x" + placeholder}, seen.Load().URL.Query()["key"])
	assert.Equal(t, 3, strings.Count(seen.Load().RequestURI, placeholder))
	assert.Contains(t, r.journal(), audit.Event{
		Kind: audit.EventSecret, Secret: "KEY", Target: "api.test:443", Method: "GET", Path: "/", Status: 200,
	})

	r.do(r.client(http2), r.request(http.MethodGet, "https://other.test/"+query, nil))
	assert.Equal(t, 4, strings.Count(seen.Load().RequestURI, placeholder))
}

// answerRejections plays the host's renewer until the test ends.
func (r *rig) answerRejections(answer func() settings.CreddChange) {
	var renewer sync.WaitGroup
	r.Cleanup(renewer.Wait)
	renewer.Go(func() {
		for answered := 0; r.Context().Err() == nil; time.Sleep(time.Millisecond) {
			isOther := func(event audit.Event) bool { return event.Kind != audit.EventRejected }
			if len(slices.DeleteFunc(r.journal(), isOther)) > answered {
				answered++
				assert.NoError(r, r.broker.Change(answer()))
			}
		}
	})
}

func TestARequestIsSentAgainWithARenewedKey(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		var accepted, renewals atomic.Int64
		var canRenew atomic.Bool
		valueAt := func(version int64) string { return fmt.Sprint("made-up-version-", version) }
		r := newRig(t, origin, func(w http.ResponseWriter, r *http.Request) {
			size, _ := io.Copy(io.Discard, r.Body)
			if r.Header.Get("Authorization") != "Bearer "+valueAt(accepted.Load()) {
				w.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprint(w, size, " bytes")
		})
		client := r.client(guest)
		post := func(size int) string {
			return r.do(client, r.request(http.MethodPost, api, strings.NewReader(strings.Repeat("x", size))))
		}
		assert.Contains(t, post(5), "401 5 bytes", "a key that cannot be renewed")

		require.NoError(t, r.broker.Change(settings.CreddChange{Name: "KEY", Value: key, Renewable: true}))
		r.answerRejections(func() settings.CreddChange {
			if !canRenew.Load() {
				return settings.CreddChange{Name: "KEY", Unchanged: true}
			}
			renewals.Add(1)
			return settings.CreddChange{Name: "KEY", Value: valueAt(accepted.Load()), Renewable: true}
		})
		assert.Contains(t, post(5), "401 5 bytes", "a renewal that the host has refused")

		canRenew.Store(true)
		var guests sync.WaitGroup
		for range 10 {
			guests.Go(func() { assert.Contains(t, post(100_000), "200 100000 bytes") })
		}
		guests.Wait()
		assert.EqualValues(t, 1, renewals.Load())

		accepted.Add(1)
		assert.Contains(t, post(maxReplayed+1), "503 ")
		assert.Contains(t, post(maxReplayed+1), "200 ")
	})
}

func TestOnlyTheLatestValuesOfARenewedKeyAreRemembered(t *testing.T) {
	known := remember(nil, settings.Secret{Name: "OTHER", Value: "kept"})
	for i := range 100 {
		known = remember(known, settings.Secret{Name: "KEY", Value: fmt.Sprint(i), Renewable: true})
	}
	require.Len(t, known, 1+maxRenewed)
	assert.Equal(t, []string{"kept", "84", "99"}, []string{known[0].text, known[1].text, known[maxRenewed].text})
}

// signedRequest is signed as a guest would, with the placeholder and by a clock that is a day behind.
func (r *rig) signedRequest(service, method, target, body, payload string) *http.Request {
	request := r.request(method, api+target, strings.NewReader(body))
	request.Header = http.Header{"Content-Type": {"text/plain"}, "X-Amz-Meta-A": {"a  b", "c"}}
	if payload != "" {
		request.Header.Set("X-Amz-Content-Sha256", payload)
	} else {
		payload = fmt.Sprintf("%x", sha256.Sum256([]byte(body)))
	}
	keys := aws.Credentials{AccessKeyID: placeholder, SecretAccessKey: placeholder}
	yesterday := time.Now().AddDate(0, 0, -1)
	require.NoError(r, v4.NewSigner().SignHTTP(r.Context(), keys, request, payload, service, "eu-west-1", yesterday))
	return request
}

func TestRequestsAreSignedForAWS(t *testing.T) {
	inEveryPairing(t, func(t *testing.T, guest, origin string) {
		good := aws.Credentials{AccessKeyID: "GOOD", SecretAccessKey: "made-up-secret", SessionToken: "made-up-session"}
		keysFor := func(id string) (keys aws.Credentials) {
			if id == good.AccessKeyID {
				keys = good
			}
			return keys
		}
		r := newRig(t, origin, mock.AWS(keysFor, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("signed with "+good.SessionToken))
		})))
		r.reconfigure(func(c *settings.Credd) {
			c.Secrets[0].Signs, c.Secrets[0].Renewable = true, true
			c.Secrets[0].Value = awskeys.Keys{ID: "OLD", Secret: "made-up-old", Expires: time.Now()}.Encode()
		})
		r.answerRejections(func() settings.CreddChange {
			keys := awskeys.Keys{ID: good.AccessKeyID, Secret: good.SecretAccessKey, SessionToken: good.SessionToken}
			return settings.CreddChange{Name: "KEY", Value: keys.Encode(), Renewable: true}
		})
		client := r.client(guest)
		const passed, whoAmI = "200 signed with ***************", "Action=GetCallerIdentity&Version=2011-06-15"
		for _, c := range []struct{ service, method, target, body, payload, want string }{
			{"bedrock", "POST", "/model/a.b%3A0/x", "{}", "", passed},
			{"s3", "GET", "/a%20b//c%2Bd?list-type=2&prefix=a%2Fb&acl", "", "UNSIGNED-PAYLOAD", passed},
			{"s3", "PUT", "/large", strings.Repeat("x", maxHeld+1), "UNSIGNED-PAYLOAD", passed},
			{"sts", "POST", "/", whoAmI, "", passed},
			{"sts", "POST", "/", "Action=GetSessionToken&Version=2011-06-15", "UNSIGNED-PAYLOAD", "real keys"},
			{"sts", "POST", "/?Action=AssumeRole", whoAmI, "", "real keys"},
			{"iam", "GET", "/?Action=CreateAccessKey", "", "", "real keys"},
			{"s3", "PUT", "/a", "x", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "chunks are each signed"},
		} {
			request := r.signedRequest(c.service, c.method, c.target, c.body, c.payload)
			assert.Contains(t, r.do(client, request), c.want, c.target)
		}
		ranged := r.signedRequest("s3", "GET", "/a", "", "UNSIGNED-PAYLOAD")
		ranged.Header.Set("Range", "bytes=7-15")
		signsRange := strings.Replace(ranged.Header.Get("Authorization"), "host;", "host;range;", 1)
		ranged.Header.Set("Authorization", signsRange)
		assert.Contains(t, r.do(client, ranged), "206 with ****map")
		presigned := r.request("GET", api+"/a?X-Amz-Credential="+placeholder, nil)
		presigned.Header = http.Header{}
		assert.Contains(t, r.do(client, presigned), "presigned URL")
	})
}

package broker

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"quoll/credd/internal/rules"
	"quoll/credd/internal/sigv4"
	"quoll/internal/awskeys"
	"quoll/schemas/settings"
)

// This file gives a request its keys, and sends it again if the origin turns down one that can be renewed.

const (
	// maxHeld bounds the requests' bodies that are in memory together, and so the largest that can be hashed for AWS.
	maxHeld = 12 << 20

	// maxReplayed is the largest body that is kept in case it must be sent again.
	maxReplayed = 2 << 20

	// expiryMargin is how long before their end AWS's temporary keys are renewed.
	expiryMargin = time.Minute
)

// sendWithKeys is the only place where a key is set. It returns the origin's own response.
func (e *exchange) sendWithKeys(r *http.Request) (*http.Response, error) {
	used := slices.DeleteFunc(slices.Clone(e.secrets), func(s settings.Secret) bool { return !hasPlaceholder(r, s) })
	body, release, err := e.holdBody(r, used)
	if err != nil {
		return nil, err
	}
	defer release()
	if e.signature != nil {
		if refusal := e.signature.Admit(r, body); refusal != nil {
			return nil, refusal
		}
	}
	e.renew(r.Context(), used, isExpiring)

	response, err := e.sendOnce(r, body, used)
	if err != nil {
		return nil, err
	}
	status := response.StatusCode
	isRejected := func(s settings.Secret) bool {
		return status == http.StatusUnauthorized || s.Signs && status == http.StatusForbidden
	}
	isRenewed, advice := e.renew(r.Context(), used, isRejected)
	if !isRenewed && advice == "" {
		return response, nil
	}
	_ = response.Body.Close() // The guest is not to see it.
	switch {
	case !isRenewed:
		return nil, rules.RefuseModelRequest(advice)
	case r.Body != nil && body == nil:
		const reason = "its key had expired and has been renewed; send it again"
		return nil, &rules.Refusal{Reason: reason, Status: http.StatusServiceUnavailable, RetryAfter: time.Second}
	}
	return e.sendOnce(r, body, used)
}

func isExpiring(secret settings.Secret) bool {
	if !secret.Signs {
		return false
	}
	keys, err := awskeys.Decode(secret.Value)
	return err == nil && !keys.Expires.IsZero() && time.Until(keys.Expires) < expiryMargin
}

// renew gives a newer value to each of the secrets that needs one and can have one. It reports whether any has
// changed, and what the user must do for one that can no longer be renewed.
func (e *exchange) renew(
	ctx context.Context, secrets []settings.Secret, needsValue func(settings.Secret) bool,
) (isRenewed bool, advice string) {
	for i, secret := range secrets {
		if !secret.Renewable || !needsValue(secret) {
			continue
		}
		value, ownAdvice := e.awaitRenewal(ctx, secret, e.address)
		if value != secret.Value && value != "" {
			secrets[i].Value = value
			isRenewed = true
		}
		advice += ownAdvice
	}
	return isRenewed, advice
}

// holdBody reads a body that must be hashed, or that may have to be sent twice. It returns nil for any other.
func (e *exchange) holdBody(r *http.Request, used []settings.Secret) (body []byte, release func(), _ error) {
	size := r.ContentLength
	isRenewable := slices.ContainsFunc(used, func(s settings.Secret) bool { return s.Renewable })
	switch {
	case r.Body == nil:
		return nil, func() {}, nil
	case e.signature != nil && e.signature.NeedsBody():
		if size > maxHeld {
			return nil, nil, refuseUnhashable()
		}
		if size < 0 {
			size = maxHeld
		}
		if err := e.heldBodies.Acquire(r.Context(), size); err != nil {
			return nil, nil, err
		}
	case !isRenewable || size < 0 || size > maxReplayed || !e.heldBodies.TryAcquire(size):
		return nil, func() {}, nil
	}

	held := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	_, err := held.ReadFrom(io.LimitReader(r.Body, size+1))
	if err == nil && int64(held.Len()) > size {
		err = refuseUnhashable()
	}
	if err != nil {
		e.heldBodies.Release(size)
		return nil, nil, err
	}
	return held.Bytes(), func() { e.heldBodies.Release(size) }, nil
}

func refuseUnhashable() *rules.Refusal {
	return &rules.Refusal{Reason: fmt.Sprintf("its body must be hashed to be signed, and is over %d MiB", maxHeld>>20)}
}

// sendOnce leaves r as it is, with its placeholders. body, unless it is nil, stands for r's own.
func (e *exchange) sendOnce(r *http.Request, body []byte, secrets []settings.Secret) (*http.Response, error) {
	out := r.WithContext(r.Context())
	out.Header = r.Header.Clone()
	out.URL = new(*r.URL)
	if body != nil {
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
	for _, secret := range secrets {
		if !secret.Signs {
			setKey(out, secret)
		}
	}
	// A signature comes last, since it covers the rest.
	if i := slices.IndexFunc(secrets, func(s settings.Secret) bool { return s.Signs }); i >= 0 {
		if err := sign(e.signature, out, body, secrets[i]); err != nil {
			return nil, err
		}
	}
	response, err := e.transports.choose(r, e.active).RoundTrip(out)
	e.recordUses(r, secrets, response, err)
	return response, err
}

func sign(signature *sigv4.Request, r *http.Request, body []byte, secret settings.Secret) error {
	keys, err := awskeys.Decode(secret.Value)
	if err != nil {
		return err
	}
	return signature.Sign(r, body, keys, time.Now())
}

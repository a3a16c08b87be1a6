// Package awskeys is the form in which an AWS profile's keys travel, as the value of one secret.
package awskeys

import (
	"encoding/json"
	"errors"
	"time"
)

// Keys are what a request to AWS is signed with.
type Keys struct {
	ID     string `json:"id"`
	Secret string `json:"secret"`

	// Only temporary keys have these.
	SessionToken string    `json:"session_token,omitempty"`
	Expires      time.Time `json:"expires,omitzero"`
}

// Encode returns the keys as one line.
func (k Keys) Encode() string {
	text, _ := json.Marshal(k) // It is plain data.
	return string(text)
}

// Decode reverses Encode. Its error never quotes the text.
func Decode(text string) (Keys, error) {
	var k Keys
	if json.Unmarshal([]byte(text), &k) != nil || k.ID == "" || k.Secret == "" {
		return Keys{}, errors.New("the keys of an AWS profile are malformed")
	}
	return k, nil
}

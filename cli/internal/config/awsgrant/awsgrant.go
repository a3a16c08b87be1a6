// Package awsgrant reads the values of --aws. A project's file may be a guest's work, so none is trusted.
package awsgrant

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"quoll/cli/internal/config/httprule"
)

// maxGrants bounds the hosts that one VM has signed for.
const maxGrants = 64

// The variables from which AWS's clients take their keys.
const (
	KeyIDVariable  = "AWS_ACCESS_KEY_ID"
	SecretVariable = "AWS_SECRET_ACCESS_KEY"
)

// KeyVariables may not be set in a guest that has a Grant.
var KeyVariables = []string{KeyIDVariable, SecretVariable, "AWS_SESSION_TOKEN"}

// A Grant has credd sign the requests to an origin with the keys of one of the user's AWS profiles.
type Grant struct {
	Profile string `json:"profile"`
	Origin  string `json:"origin"`
}

// String returns the grant in the form that --aws takes.
func (g Grant) String() string { return g.Profile + "@" + g.Origin }

const secretPrefix = "aws:"

// SecretName is what credd and the journal call the profile's keys. No variable can have that name.
func (g Grant) SecretName() string { return secretPrefix + g.Profile }

// maxProfileName is no part of the pattern, which every command would then take milliseconds to compile.
const maxProfileName = 128

var (
	profileName = regexp.MustCompile(`^[\pL\pN_][\pL\pN_ .,+=@/:%-]*$`)
	regionName  = regexp.MustCompile(`^.*[.-]([a-z]{2}(?:-gov|-iso[a-z]?)?-[a-z]+-\d)\.`)
)

// Parse reads PROFILE@HOST[:PORT]. A profile's name may itself hold an @.
func Parse(text string) (Grant, error) {
	text = strings.TrimSpace(text)
	at := strings.LastIndex(text, "@")
	if at < 0 || utf8.RuneCountInString(text[:at]) > maxProfileName || !profileName.MatchString(text[:at]) {
		return Grant{}, errors.New("write PROFILE@HOST[:PORT], as in default@bedrock-runtime.us-east-1.amazonaws.com")
	}
	origin, err := httprule.ParseOrigin(text[at+1:])
	return Grant{Profile: text[:at], Origin: origin}, err
}

// Matches takes the profile's name alone, or with its host.
func (g Grant) Matches(text string) bool {
	typed, err := Parse(text)
	return text == g.Profile || err == nil && typed == g
}

// Check refuses too many grants, and two profiles for one origin.
func Check(grants []Grant) error {
	if len(grants) > maxGrants {
		return fmt.Errorf("a VM can have --aws for at most %d hosts", maxGrants)
	}
	for i, a := range grants {
		for _, b := range grants[:i] {
			if a.Origin == b.Origin {
				return fmt.Errorf("%s can have one profile, and has both %s and %s", a.Origin, b.Profile, a.Profile)
			}
		}
	}
	return nil
}

// Region returns the first region that a host's name holds, or that of AWS's global services.
func Region(grants []Grant) string {
	for _, g := range grants {
		if match := regionName.FindStringSubmatch(g.Origin); match != nil {
			return match[1]
		}
	}
	return "us-east-1"
}

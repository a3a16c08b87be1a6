package chatgpt

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"time"

	"quoll/cli/internal/store/secretstore"
)

const (
	// MaxToken is more than servers take in a header.
	MaxToken = 16 << 10

	// usualLifetime is for a token that does not say when it expires.
	usualLifetime = time.Hour
)

var tokenSyntax = regexp.MustCompile(`^[\w.~+/=-]{8,}$`)

// IsToken reports whether a text can be stored and sent as one.
func IsToken(text string) bool { return len(text) <= MaxToken && tokenSyntax.MatchString(text) }

// Tokens are what a renewal brings.
type Tokens struct {
	Access, Refresh string
	Expires         time.Time

	claims claims
}

// claims are those of an id token that Codex reads.
type claims struct {
	Email   string `json:"email,omitempty"`
	Expires int64  `json:"exp,omitempty"`
	Account struct {
		Plan      string `json:"chatgpt_plan_type,omitempty"`
		UserID    string `json:"chatgpt_user_id,omitempty"`
		AccountID string `json:"chatgpt_account_id,omitempty"`
	} `json:"https://api.openai.com/auth"`
}

// claimsOf checks no signature, since the token has come straight from the provider. It may find none.
func claimsOf(token string) (c claims) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
		_ = json.Unmarshal(payload, &c) // A token need not be a JWT.
	}
	return c
}

// parseTokens keeps the refresh token that was sent if the answer has no other.
func parseTokens(answer []byte, sent string, now time.Time) (Tokens, error) {
	var fields struct {
		ID       string `json:"id_token"`
		Access   string `json:"access_token"`
		Refresh  string `json:"refresh_token"`
		Lifetime int32  `json:"expires_in"`
	}
	_ = json.Unmarshal(answer, &fields) // What matters is checked below.
	tokens := Tokens{Access: fields.Access, Refresh: cmp.Or(fields.Refresh, sent), claims: claimsOf(fields.ID)}
	if !IsToken(tokens.Access) || !IsToken(tokens.Refresh) {
		return Tokens{}, errors.New("the answer to a renewal holds no token")
	}
	// A lifetime is preferred to a time, since this machine's clock may differ from the provider's.
	access := claimsOf(tokens.Access)
	switch {
	case fields.Lifetime > 0:
		tokens.Expires = now.Add(time.Duration(fields.Lifetime) * time.Second)
	case access.Expires > now.Unix() && access.Expires < now.AddDate(1, 0, 0).Unix():
		tokens.Expires = time.Unix(access.Expires, 0)
	default:
		tokens.Expires = now.Add(usualLifetime)
	}
	return tokens, nil
}

// Update returns a login with what these tokens say of it.
func (t Tokens) Update(login secretstore.Login) secretstore.Login {
	login.Email = cmp.Or(t.claims.Email, login.Email)
	login.Plan = cmp.Or(t.claims.Account.Plan, login.Plan)
	login.UserID = cmp.Or(t.claims.Account.UserID, login.UserID)
	login.AccountID = cmp.Or(t.claims.Account.AccountID, login.AccountID)
	login.Expires = t.Expires.UTC()
	login.IsSpent = false
	return login
}

// authFile is Codex's auth.json.
type authFile struct {
	Mode        string `json:"auth_mode"`
	LastRefresh string `json:"last_refresh"`
	Tokens      struct {
		ID        string `json:"id_token"`
		Access    string `json:"access_token"`
		Refresh   string `json:"refresh_token"`
		AccountID string `json:"account_id"`
	} `json:"tokens"`
}

// placeholderMark stands where the guest's preset puts the secret's placeholder.
const placeholderMark = "@PLACEHOLDER@"

// GuestFile returns an auth.json that names the account and holds no token. Codex checks no signature, and does not try
// to renew a token that states no expiry and was last renewed in the future.
func GuestFile(login secretstore.Login) string {
	c := claims{Email: login.Email}
	c.Account.Plan = login.Plan
	c.Account.UserID = login.UserID
	c.Account.AccountID = login.AccountID
	payload, _ := json.Marshal(c) // It is plain data.
	encode := base64.RawURLEncoding.EncodeToString

	file := authFile{Mode: "chatgpt", LastRefresh: "2099-01-01T00:00:00Z"}
	file.Tokens.ID = encode([]byte(`{"alg":"none"}`)) + "." + encode(payload) + ".unsigned"
	file.Tokens.Access = placeholderMark
	file.Tokens.Refresh = "quoll-placeholder-none"
	file.Tokens.AccountID = login.AccountID
	text, _ := json.Marshal(file) // Likewise.
	return string(text)
}

package mock

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Login plays the issuer of ChatGPT's tokens. Each refresh token works once, and a second use ends the login.
// Each renewal also ends the access token before it.
type Login struct {
	// Lifetime is what an access token is said to have, and has.
	Lifetime time.Duration

	mu              sync.Mutex
	access, refresh string
	expires         time.Time
	issued          []string
	counts          LoginCounts
	beforeAnswer    func()
}

// LoginCounts are what has been asked of a Login.
type LoginCounts struct{ Renewals, Reuses, Revocations int }

// The account that every login is for.
const (
	LoginEmail   = "user@example.test"
	LoginAccount = "account-1"
)

func (l *Login) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	l.mu.Lock()
	defer l.mu.Unlock()
	switch r.URL.Path {
	case "/api/accounts/deviceauth/usercode":
		fmt.Fprint(w, `{"device_auth_id":"device","user_code":"MADE-UP","interval":"1"}`)
	case "/api/accounts/deviceauth/token":
		fmt.Fprint(w, `{"authorization_code":"code","code_challenge":"challenge","code_verifier":"verifier"}`)
	case "/oauth/revoke":
		l.counts.Revocations++
		l.access, l.refresh = "", ""
	case "/oauth/token":
		l.serveTokens(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (l *Login) serveTokens(w http.ResponseWriter, r *http.Request) {
	if r.PostFormValue("grant_type") == "authorization_code" {
		fmt.Fprint(w, l.issue())
		return
	}
	var request struct {
		Token string `json:"refresh_token"`
	}
	_ = json.NewDecoder(r.Body).Decode(&request) // Then it has no token.
	if request.Token == "" || request.Token != l.refresh {
		if slices.Contains(l.issued, request.Token) {
			l.counts.Reuses++
			l.access, l.refresh = "", ""
		}
		http.Error(w, `{"error":{"code":"refresh_token_reused"}}`, http.StatusUnauthorized)
		return
	}
	l.counts.Renewals++
	answer := l.issue()
	if l.beforeAnswer != nil {
		l.beforeAnswer()
		l.beforeAnswer = nil
	}
	fmt.Fprint(w, answer)
}

func (l *Login) issue() string {
	l.expires = time.Now().Add(l.Lifetime)
	l.access = jwt(fmt.Sprintf(`{"exp":%d}`, l.expires.Unix()))
	l.refresh = "rt-" + rand.Text()
	id := jwt(fmt.Sprintf(`{"email":%q,"https://api.openai.com/auth":`+
		`{"chatgpt_plan_type":"pro","chatgpt_user_id":"user-1","chatgpt_account_id":%q}}`, LoginEmail, LoginAccount))
	l.issued = append(l.issued, l.access, l.refresh, id)
	return fmt.Sprintf(`{"id_token":%q,"access_token":%q,"refresh_token":%q}`, id, l.access, l.refresh)
}

func jwt(claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"made-up"}`)) + "." + encode([]byte(claims)) + "." + rand.Text()
}

// Guard passes on the requests that have the present access token.
func (l *Login) Guard(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		l.mu.Lock()
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		isValid := token != "" && token == l.access && time.Now().Before(l.expires)
		l.mu.Unlock()
		if !isValid {
			http.Error(w, `{"error":{"code":"token_expired"}}`, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	}
}

// Expire ends the access token now.
func (l *Login) Expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expires = time.Time{}
}

// BeforeNextAnswer has f called when the next renewal has been made, and before that is answered.
func (l *Login) BeforeNextAnswer(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.beforeAnswer = f
}

// Counts returns them so far.
func (l *Login) Counts() LoginCounts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}

// Issued returns every token that there has been.
func (l *Login) Issued() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.issued)
}

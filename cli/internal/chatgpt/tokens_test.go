package chatgpt

import (
	"encoding/base64"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quoll/cli/internal/store/secretstore"
)

// FuzzTokens requires that whatever is accepted can be stored and sent, and that the guest's file names the account.
func FuzzTokens(f *testing.F) {
	f.Add(`{"access_token":"made-up-access","expires_in":60,`,
		`{"email":"a'b@example.test","https://api.openai.com/auth":{"chatgpt_account_id":"1"}}`)
	f.Fuzz(func(t *testing.T, start, claimed string) {
		now := time.Now()
		id := "head." + base64.RawURLEncoding.EncodeToString([]byte(claimed)) + ".real-signature"
		tokens, err := parseTokens([]byte(start+`"id_token":"`+id+`"}`), "made-up-refresh", now)
		if err != nil {
			return
		}
		require.True(t, IsToken(tokens.Access) && IsToken(tokens.Refresh) && tokens.Expires.After(now))
		var file authFile
		require.NoError(t, json.Unmarshal([]byte(GuestFile(tokens.Update(secretstore.Login{}))), &file))
		require.Equal(t, placeholderMark, file.Tokens.Access)
		require.NotEqual(t, id, file.Tokens.ID)
		require.Equal(t, tokens.claims.Account, claimsOf(file.Tokens.ID).Account)
	})
}

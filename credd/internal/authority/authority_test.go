package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCertificatesAreBackdatedAndRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		require.NoError(t, err)
		template := &x509.Certificate{
			IsCA: true, BasicConstraintsValid: true, PermittedDNSDomains: []string{"api.test"},
		}
		ca, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		require.NoError(t, err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		require.NoError(t, err)
		var a Authority
		require.NoError(t, a.Add(ca, private))
		for range 10 {
			issued, err := a.issue(subject{host: "api.test"})
			require.NoError(t, err)
			assert.WithinRange(t, time.Now(), issued.Leaf.NotBefore.Add(24*time.Hour),
				issued.Leaf.NotAfter.Add(-24*time.Hour))
			time.Sleep(lifetime / 3)
		}
	})
}

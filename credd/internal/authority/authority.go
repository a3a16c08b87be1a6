// Package authority issues the certificates with which credd poses as an origin to its own guest.
package authority

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// backdating covers a guest whose clock is behind.
	backdating = 7 * 24 * time.Hour
	lifetime   = 30 * 24 * time.Hour
)

// An Authority is one VM's CA.
type Authority struct {
	certificate *x509.Certificate
	key         crypto.Signer

	mu     sync.Mutex
	issued map[string]*tls.Certificate
}

// New takes the CA as DER and its key as PKCS #8.
func New(certificate, key []byte) (*Authority, error) {
	a := &Authority{issued: map[string]*tls.Certificate{}}
	parsed, err := x509.ParsePKCS8PrivateKey(key)
	if a.key, _ = parsed.(crypto.Signer); a.key == nil {
		return nil, errors.Join(errors.New("the CA's key cannot sign"), err)
	}
	a.certificate, err = x509.ParseCertificate(certificate)
	return a, err
}

// For returns a certificate for a host name or address. It renews by the wall clock, which unlike
// the monotonic one runs while the host sleeps.
func (a *Authority) For(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if old := a.issued[host]; old != nil && now.Add(lifetime/2).Before(old.Leaf.NotAfter) {
		return old, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		NotBefore: now.Add(-backdating), NotAfter: now.Add(lifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	template.Subject.Organization = []string{"Quoll"}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	a.issued[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
	return a.issued[host], nil
}

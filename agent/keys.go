package agent

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
)

// ErrWrongKey means that the other end of a connection does not hold the key that was expected of it.
var ErrWrongKey = errors.New("the peer's key is not the one made for this VM")

// Credentials are what one end of a connection knows: its own key, and the public key of the other end. Each is an
// Ed25519 key in PEM.
type Credentials struct {
	PrivateKey    []byte
	PeerPublicKey []byte
}

// NewCredentials makes the keys of one VM: those of its agent, and those of whoever may talk to it.
func NewCredentials() (agent, client Credentials, err error) {
	if agent.PrivateKey, client.PeerPublicKey, err = newKey(); err != nil {
		return Credentials{}, Credentials{}, err
	}
	if client.PrivateKey, agent.PeerPublicKey, err = newKey(); err != nil {
		return Credentials{}, Credentials{}, err
	}
	return agent, client, nil
}

func newKey() (privatePEM, publicPEM []byte, err error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	privateDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, nil, err
	}
	publicDER, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: publicDER}), nil
}

// TLSConfig returns a configuration, for a client or a server, that accepts only the peer's key.
func (c Credentials) TLSConfig() (*tls.Config, error) {
	private, err := parseKey[ed25519.PrivateKey](c.PrivateKey, x509.ParsePKCS8PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("private key: %w", err)
	}
	peer, err := parseKey[ed25519.PublicKey](c.PeerPublicKey, x509.ParsePKIXPublicKey)
	if err != nil {
		return nil, fmt.Errorf("peer's public key: %w", err)
	}
	blank := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, blank, blank, private.Public(), private)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		// The pinned key replaces names and dates: addresses are reused, and a guest's clock is wrong at boot.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !peer.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongKey
			}
			return nil
		},
	}, nil
}

func parseKey[Key ed25519.PrivateKey | ed25519.PublicKey](text []byte, parse func([]byte) (any, error)) (Key, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not PEM")
	}
	parsed, err := parse(block.Bytes)
	if err != nil {
		return nil, err
	}
	key, ok := parsed.(Key)
	if !ok {
		return nil, errors.New("not an Ed25519 key")
	}
	return key, nil
}

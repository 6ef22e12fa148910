package localfleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"flotilla.dev/flotilla/pkg/localfleet/process"
)

// Below the ephemeral ranges of Linux and macOS, so that no client connection
// takes the port of a stopped server.
const (
	firstPort = 20000
	portCount = 10000
)

// reserveAddresses returns free loopback addresses that no other fleet of this
// user gets until the directory owner is removed. A reservation is a link in
// the user's cache to a file in owner.
func reserveAddresses(ctx context.Context, owner string, n int) ([]string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	registry := filepath.Join(cache, "flotilla", "ports")
	unlock, err := process.LockDir(ctx, registry)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if err := removeDanglingLinks(registry); err != nil {
		return nil, err
	}

	var addresses []string
	for _, offset := range rand.Perm(portCount) {
		port := strconv.Itoa(firstPort + offset)
		address := net.JoinHostPort(loopback, port)
		link, claim := filepath.Join(registry, port), filepath.Join(owner, "port-"+port)
		if exists(link) || !canListen(address) {
			continue
		}
		if err := errors.Join(os.WriteFile(claim, nil, 0o600), os.Symlink(claim, link)); err != nil {
			return nil, err
		}
		if addresses = append(addresses, address); len(addresses) == n {
			return addresses, nil
		}
	}
	return nil, fmt.Errorf("too few free ports on %s from %d to %d; take another fleet down", loopback, firstPort, firstPort+portCount-1)
}

func removeDanglingLinks(dir string) error {
	links, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, link := range links {
		path := filepath.Join(dir, link.Name())
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}

func canListen(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

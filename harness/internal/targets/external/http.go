package external

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
)

// errUnknownSetting is the user's mistake, and so no failure of the VMM's.
var errUnknownSetting = errors.New("the VMM does not know a field that --vmm-config sets")

// Object is a JSON object.
type Object = map[string]any

// API is a VMM's HTTP API on its ControlSocket.
type API struct {
	transport *http.Transport
	prefix    string
	settings  Settings
	// unused holds the first connection until a request takes it.
	unused chan net.Conn
}

// DialAPI waits for the API whose requests are at prefix and their name.
func DialAPI(ctx context.Context, process *Process, prefix string, settings Settings) (*API, error) {
	conn, err := process.Dial(ctx, "unix")
	if err != nil {
		return nil, err
	}
	a := &API{prefix: prefix, settings: settings, unused: make(chan net.Conn, 1)}
	a.unused <- conn
	a.transport = &http.Transport{DisableCompression: true, MaxResponseHeaderBytes: maxAnswerBytes}
	// This must not wait for the socket: a transport's dial outlives the request that caused it.
	a.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		select {
		case conn := <-a.unused:
			return conn, nil
		default:
			return process.dialOnce(ctx, "unix")
		}
	}
	return a, nil
}

// Put sends a request with that method.
func (a *API) Put(ctx context.Context, name string, body Object) error {
	return a.Send(ctx, http.MethodPut, name, body)
}

// Send sends a request, with the user's settings for it merged in, and expects an empty success.
func (a *API) Send(ctx context.Context, method, name string, body Object) error {
	return a.Call(ctx, method, name, merged(body, a.settings.Requests[name]), nil)
}

// Call sends a request as it is. It expects an empty success if result is nil, and otherwise JSON.
func (a *API) Call(ctx context.Context, method, name string, body Object, result any) error {
	if err := a.send(ctx, method, name, body, result); err != nil {
		return fmt.Errorf("%s %s: %w", method, name, err)
	}
	return nil
}

func (a *API) send(ctx context.Context, method, name string, body Object, result any) (err error) {
	var text []byte
	if body != nil {
		if text, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+a.prefix+name, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := a.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if result == nil && response.StatusCode == http.StatusNoContent {
		return nil
	}
	if result != nil && response.StatusCode == http.StatusOK {
		return json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(result)
	}
	reason, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
	for field := range a.settings.Requests[name] {
		// That is how serde, which parses both VMMs' requests, words it.
		if bytes.Contains(reason, []byte("unknown field `"+field+"`")) {
			return fmt.Errorf("%w: %q", errUnknownSetting, field)
		}
	}
	return fmt.Errorf("status %d: %s", response.StatusCode, reason)
}

// Close ends the connection.
func (a *API) Close() {
	a.transport.CloseIdleConnections()
	select {
	case conn := <-a.unused:
		conn.Close()
	default:
	}
}

// merged returns base with the fields of more. Objects are merged in turn, lists are joined, and other values replaced.
func merged(base, more Object) Object {
	if base == nil {
		return more
	}
	result := maps.Clone(base)
	for key, value := range more {
		inner, isObject := value.(Object)
		if ours, wasObject := base[key].(Object); isObject && wasObject {
			value = merged(ours, inner)
		}
		theirs, isList := value.([]any)
		if ours, wasList := base[key].([]Object); isList && wasList {
			var joined []any
			for _, item := range ours {
				joined = append(joined, item)
			}
			value = slices.Concat(joined, theirs)
		}
		result[key] = value
	}
	return result
}

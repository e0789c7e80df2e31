module example.com/own-backend

go 1.26.0

require github.com/clonecheck/clonecheck v0.0.0

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/creachadair/jrpc2 v1.3.6 // indirect
	github.com/creachadair/mds v0.31.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

// In your own module, drop this line and run `go get github.com/clonecheck/clonecheck`.
replace github.com/clonecheck/clonecheck => ../../..

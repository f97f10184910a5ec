//go:build !linux

package main

func main() { panic("the stand-in needs Linux") }

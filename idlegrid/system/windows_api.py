"""Checked calls into Windows, and the access lists that `chmod` does not set."""

import ctypes
import sys
from collections.abc import Callable
from ctypes import byref, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPWSTR
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

_DACL = 0x4
_PROTECTED_DACL = 0x80000000
_SE_DACL_PROTECTED = 0x1000
_SE_FILE_OBJECT = 1
_TOKEN_QUERY = 0x8
_TOKEN_USER = 1
_THIS_PROCESS = HANDLE(-1)


def function(name: str, *parameters: Any, returns: Any = BOOL) -> Callable[..., Any]:
    """The function "library.Name". It raises OSError where Windows returns zero."""
    library, _, symbol = name.partition(".")
    native = ctypes.WinDLL(library, use_last_error=True)[symbol]
    native.argtypes, native.restype = parameters, returns

    def call(*arguments: Any) -> Any:
        if not (result := native(*arguments)):
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    return call


close_handle = function("kernel32.CloseHandle", HANDLE)
_open_token = function("advapi32.OpenProcessToken", HANDLE, DWORD, c_void_p)
_read_token = function("advapi32.GetTokenInformation", HANDLE, DWORD, c_void_p, DWORD, c_void_p)
_spell_sid = function("advapi32.ConvertSidToStringSidW", c_void_p, c_void_p)
_read_security = function("advapi32.GetFileSecurityW", LPCWSTR, DWORD, c_void_p, DWORD, c_void_p)
_read_control = function("advapi32.GetSecurityDescriptorControl", c_void_p, c_void_p, c_void_p)
_read_dacl = function("advapi32.GetSecurityDescriptorDacl", c_void_p, c_void_p, c_void_p, c_void_p)
_parse_security = function(
    "advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW",
    *(LPCWSTR, DWORD, c_void_p, c_void_p),
)


def user_sid() -> str:
    token, user, text = HANDLE(), (c_void_p * 64)(), LPWSTR()
    _open_token(_THIS_PROCESS, _TOKEN_QUERY, byref(token))
    try:
        _read_token(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(DWORD()))
    finally:
        close_handle(token)
    _spell_sid(user[0], byref(text))
    sid = str(text.value)
    ctypes.windll.kernel32.LocalFree(text)
    return sid


def has_own_access_list(folder: Path) -> bool:
    """Whether the folder has stopped inheriting its parent's permissions."""
    security, control = ctypes.create_string_buffer(0x11000), ctypes.c_ushort()
    _read_security(str(folder), _DACL, security, len(security), byref(DWORD()))
    _read_control(security, byref(control), byref(DWORD()))
    return bool(control.value & _SE_DACL_PROTECTED)


def allow_only(folder: Path, sids: list[str]) -> None:
    """Opens a folder and its contents to these accounts, the system and administrators alone."""
    entries = "".join(f"(A;OICI;FA;;;{sid})" for sid in [*sids, "SY", "BA"])
    security, dacl = c_void_p(), c_void_p()
    _parse_security(f"D:P{entries}", 1, byref(security), None)
    try:
        _read_dacl(security, byref(BOOL()), byref(dacl), byref(BOOL()))
        error = ctypes.windll.advapi32.SetNamedSecurityInfoW(
            str(folder), _SE_FILE_OBJECT, DWORD(_DACL | _PROTECTED_DACL), None, None, dacl, None
        )
    finally:
        ctypes.windll.kernel32.LocalFree(security)
    if error:
        raise OSError(0, ctypes.FormatError(error), str(folder), error)

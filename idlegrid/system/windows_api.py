"""Checked calls into Windows, and the access lists that `chmod` does not set."""

import ctypes
import sys
from collections.abc import Callable, Iterable
from ctypes import byref, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPWSTR
from pathlib import Path
from typing import Any

assert sys.platform == "win32"

_OWNER, _DACL = 0x1, 0x4
_LONGEST_DESCRIPTOR = 0x11000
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
_read_owner = function("advapi32.GetSecurityDescriptorOwner", c_void_p, c_void_p, c_void_p)
_read_dacl = function("advapi32.GetSecurityDescriptorDacl", c_void_p, c_void_p, c_void_p, c_void_p)
_parse_security = function(
    "advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW",
    *(LPCWSTR, DWORD, c_void_p, c_void_p),
)


def user_sid() -> str:
    token, user = HANDLE(), (c_void_p * 64)()
    _open_token(_THIS_PROCESS, _TOKEN_QUERY, byref(token))
    try:
        _read_token(token, _TOKEN_USER, user, ctypes.sizeof(user), byref(DWORD()))
    finally:
        close_handle(token)
    return _spelled(user[0])


def owner_sid(folder: Path) -> str:
    security, owner = _security(folder, _OWNER), c_void_p()
    _read_owner(security, byref(owner), byref(BOOL()))
    return _spelled(owner)


def _spelled(sid: object) -> str:
    text = LPWSTR()
    _spell_sid(sid, byref(text))
    spelled = str(text.value)
    ctypes.windll.kernel32.LocalFree(text)
    return spelled


def _security(folder: Path, part: int) -> object:
    security = ctypes.create_string_buffer(_LONGEST_DESCRIPTOR)
    _read_security(str(folder), part, security, len(security), byref(DWORD()))
    return security


def has_own_access_list(folder: Path) -> bool:
    """Whether the folder has stopped inheriting its parent's permissions."""
    control = ctypes.c_ushort()
    _read_control(_security(folder, _DACL), byref(control), byref(DWORD()))
    return bool(control.value & _SE_DACL_PROTECTED)


def allow_only(folder: Path, sids: Iterable[str], readers: Iterable[str] = ()) -> None:
    """Opens a folder and its contents to these accounts, the system and administrators alone."""
    entries = "".join(f"(A;OICI;FA;;;{sid})" for sid in [*sids, "SY", "BA"])
    entries += "".join(f"(A;;FRFX;;;{sid})" for sid in readers)  # of the folder itself only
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

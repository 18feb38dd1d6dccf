"""Every field of a user, declared once. The table, the cache, both sources and the UI's column docs follow from it.

To cache another column of Cassandra's `user` table, add one line with its `api_key`. `rules.py` derives the others.
"""

from typing import Any, NamedTuple

import polars as pl

DELETED = 2
SELF_SIGNED_IN, VALIDATED = "Self-Signed-In", "Validated"


class Field(NamedTuple):
    doc: str
    api_key: str | None = None  # set where the value is a plain copy: of the same-named column, or of this API key
    dtype: Any = pl.String
    is_json: bool = False


CACHED = {
    "userid": Field("The user's id."),
    "firstname": Field("First name.", "firstName"),
    "lastname": Field("Last name.", "lastName"),
    "rootorgid": Field("Id of the root organisation.", "rootOrgId"),
    "status": Field("0 blocked, 1 active, 2 deleted.", "status", pl.Int32),
    "email": Field("Email address as the source stores it: usually ciphertext.", "encEmail"),
    "phone": Field("Phone number as the source stores it: usually ciphertext.", "encPhone"),
    "orgname": Field("Name of the root organisation."),
    "state": Field("Name of the user's first location of type state."),
    "district": Field("Name of the user's first location of type district."),
    "block": Field("Name of the user's first location of type block."),
    "cluster": Field("Name of the user's first location of type cluster."),
    "schoolname": Field("Name of the school joined last, else of a location of type school."),
    "schooludisecode": Field("That school's UDISE code."),
    "usertype": Field("The distinct user types, joined by commas."),
    "usersubtype": Field("The distinct user sub-types, joined by commas."),
    "profileusertypes": Field("JSON list of each type with its subType.", is_json=True),
    "board": Field("First board of the user's framework."),
    "framework": Field("Id of the user's framework."),
    "medium": Field("JSON list of the framework's mediums.", is_json=True),
    "subject": Field("JSON list of the framework's subjects.", is_json=True),
    "grade": Field("JSON list of the framework's grade levels.", is_json=True),
    "framework_id": Field("`framework`, under the name that readers use from release 7."),
    "framework_board": Field("JSON list of the framework's boards.", is_json=True),
    "framework_medium": Field("`medium`, under the name that readers use from release 7.", is_json=True),
    "framework_subject": Field("`subject`, under the name that readers use from release 7.", is_json=True),
    "framework_gradeLevel": Field("`grade`, under the name that readers use from release 7.", is_json=True),
    "language": Field("JSON list of the user's languages.", is_json=True),
    "usersignintype": Field("Self-Signed-In for the custodian organisation's users, else Validated."),
    "userlogintype": Field("The role that the user last chose in the app. Only events carry it."),
}
TABLE_ONLY = {
    "username": Field("First name, a space, last name. Never the login name."),
    "framework_other": Field("JSON object of the framework's other keys. The cache has each as `framework_<key>`."),
    "schoolid": Field("Id of the organisation or location that gave the school."),
    "locationids": Field("Ids of the user's locations, so that a rename finds them.", dtype=pl.List(pl.String)),
    "organisationids": Field("Ids of the active memberships besides the root.", dtype=pl.List(pl.String)),
    "malformed": Field("Source columns that held malformed JSON, joined by commas."),
    "unresolved": Field("Whether a location id of this user is in no location row.", dtype=pl.Boolean),
    "token": Field("Murmur3 token of the id. Files are cut by it.", dtype=pl.Int64),
    "ticket": Field("Version of the row: a number taken before the source was read.", dtype=pl.Int64),
}
FIELDS = CACHED | TABLE_ONLY
COPIED = {name: field for name, field in CACHED.items() if field.api_key}
APP_FIELDS = ("userlogintype", "usersignintype")  # all that a guest of the mobile app has
KEPT_WHEN_DELETED = ("userid", "rootorgid", "status", "token", "ticket")

USER = pl.Schema({name: field.dtype for name, field in FIELDS.items()})
# A row of the log. `gone` says that the source has no such user.
UPDATE = pl.Schema({**USER, "gone": pl.Boolean()})
# What an app event said. A row with no field forgets all that was said of the user up to its ticket.
APP_VALUE = pl.Schema(
    dict.fromkeys(("userid", "field", "value"), pl.String) | dict.fromkeys(("ets", "token", "ticket"), pl.Int64)
)

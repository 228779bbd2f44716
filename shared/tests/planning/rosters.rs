use migdeck_shared::names::parse_class_list;

#[test]
fn a_roster_gives_its_users_or_is_refused() {
    for written in [
        "ana, bo",
        "ana\r\n\r\nbo\r\n",
        "Name\nana\nbo",
        "Class of 27\nname;login\nAna R;ana\nBo;\"bo\"",
    ] {
        assert_eq!(
            parse_class_list(written).unwrap(),
            ["ana", "bo"],
            "{written}"
        );
    }
    for written in [
        "Ana Ruiz",
        "ana\nuser\nbo",
        "ana,1\nbo,2",
        "ana,ana",
        "name,user\n\"Ruiz, Ana\",ana",
        "",
    ] {
        assert!(parse_class_list(written).is_err(), "{written}");
    }
}
